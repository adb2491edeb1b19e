/* The functions, files and lines of Go code, as runtime.CallersFrames gives them. */
#pragma once

#include <glib.h>

#include "elf/dwarf/source.h"

/* False outside Go code. A wrapper is left out, unless the address has no other frame. */
bool go_source_at(struct elf_file *file, uint64_t address, GStringChunk *strings,
		  struct source_frames *source);
