/* Separate debug files, and source lines. */
#pragma once

#include "elf/file.h"

struct debug_search {
	const char *path; /* of the ELF file, for its debuglink */
	const char *const
		*folders; /* the user's, searched in depth first; NULL, or ends with NULL */
	/* For all but the folders. Returns a descriptor or -1. If NULL, paths are opened as they
	 * are. */
	int (*open)(const char *path, void *context);
	void *context;
};

enum debug_status {
	DEBUG_ABSENT,
	DEBUG_FOUND,
	DEBUG_MISMATCHED, /* only a file of another build was found */
	DEBUG_CORRUPT,
};

/*
 * Looks by build id and debuglink, unless the file has DWARF of its own. What it finds then serves
 * every lookup on the file. Reads no DWARF, so it is quick.
 */
enum debug_status elf_attach_debug_file(struct elf_file *file, const struct debug_search *search);
/* The same, and then loads and checks all that elf_source_frames() needs. */
enum debug_status elf_find_debug_file(struct elf_file *file, const struct debug_search *search);

/*
 * For a file that is gone: any copy or debug file of that build. Sets *out on DEBUG_FOUND; give it
 * to elf_find_debug_file() next.
 */
enum debug_status elf_open_build(const char *build_id, const struct debug_search *search,
				 struct elf_file **out);

struct source_frame {
	const char *function; /* not demangled, without a suffix such as .isra.0; or NULL */
	const char *file;     /* or NULL */
	uint32_t line;	      /* or 0 */
};

/*
 * The frames at an address, innermost inlined function first: from DWARF, or else one from the
 * symbols. Returns their number. The strings are valid until the next call on this file.
 */
size_t elf_source_frames(struct elf_file *file, uint64_t address, struct source_frame *frames,
			 size_t capacity);
