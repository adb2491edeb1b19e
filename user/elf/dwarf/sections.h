/*
 * Debug sections for libdw. It is given an unpacked copy of just those, never the file: it would
 * map a file that may shrink, unpack sections that we do not need, and open others by itself.
 */
#pragma once

#include <elfutils/libdw.h>

#include "elf/file.h"

struct dwarf_copy {
	Dwarf *dwarf;
	Elf *elf;
	void *image;
	uint64_t size;
};

/* `suffix` is "info" for .debug_info, which may be compressed. */
bool elf_has_debug_section(struct elf_file *file, const char *suffix);

/* Copies the listed sections that exist; the list ends with NULL. NULL if one is damaged. */
struct dwarf_copy *dwarf_copy_sections(struct elf_file *file, const char *const *suffixes);
/* .debug_frame, from the file, else from an attached debug file, else from MiniDebugInfo. */
struct dwarf_copy *dwarf_copy_frames(struct elf_file *file);
void dwarf_copy_free(struct dwarf_copy *copy);
