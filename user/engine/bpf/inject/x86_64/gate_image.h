/* The gate's code, as it was built. */
#pragma once

#include <glib.h>

#include "agent/gate/layout.h"

#define PAGE_BYTES 4096

const struct gate_header *gate_image(void);
/* GATE_CODE_BYTES bytes: the contents of the gate's file. */
GBytes *gate_image_padded(void);
