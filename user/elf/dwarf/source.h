/* Source lines and inlined frames. */
#pragma once

#include "elf/file.h"

/*
 * Loads the DWARF of the file or of its debug file, for elf_source_at(). `shared` is the file
 * into which dwz moved part of it, or NULL. False if its sections cannot be read.
 */
bool source_lookup_load(struct elf_file *file, struct elf_file *shared);

/* What source_lookup_load() has loaded, or NULL. */
struct Dwarf *source_lookup_dwarf(const struct elf_file *file);

struct source_frame {
	const char *function; /* not demangled, without a suffix such as .isra.0; or NULL */
	const char *file;     /* or NULL */
	uint32_t line;	      /* or 0 */
};

#define MAX_SOURCE_FRAMES 128

struct source_frames {
	size_t count;
	struct source_frame frames[MAX_SOURCE_FRAMES]; /* innermost inlined function first */
	bool is_damaged; /* a line, a name or inlined frames were unreadable */
};

/*
 * From Go's table or DWARF, or else one frame from the symbols. Strings last until the next call
 * on the file.
 */
void elf_source_at(struct elf_file *file, uint64_t address, struct source_frames *source);
