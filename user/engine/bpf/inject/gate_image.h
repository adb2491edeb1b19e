/* The gate's code, as it was built. */
#pragma once

#include <glib.h>
#include <unistd.h>

#include "agent/gate/layout.h"

#define PAGE_BYTES ((uint64_t)getpagesize())

static inline uint64_t whole_pages(uint64_t bytes)
{
	return (bytes + PAGE_BYTES - 1) & -PAGE_BYTES;
}

const struct gate_header *gate_image(void);
/* GATE_CODE_BYTES bytes: the contents of the gate's file. */
GBytes *gate_image_padded(void);
