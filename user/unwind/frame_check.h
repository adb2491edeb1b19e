/*
 * libdw makes room for any register that CFI names, and copies them all for each remembered state,
 * so a few bytes can cost it gigabytes. It is given only CFI that has passed this check.
 */
#pragma once

#include <libelf.h>
#include <stdbool.h>

#include "base/units.h"

#define MAX_FRAME_ENTRY_BYTES MIB

/* Whether the one section of CFI in an image stays far within what compilers write. */
bool frames_are_modest(Elf *image, bool is_eh_frame);
