/* Separate debug files. */
#pragma once

#include "elf/dwarf/source.h"

struct debug_search {
	const char *path; /* of the ELF file, for its debuglink */
	/* The user's folders, searched first and in depth. NULL, or ends with NULL. */
	const char *const *folders;
	/* For paths outside them. Returns a descriptor or -1. NULL opens paths as they are. */
	int (*open)(const char *path, void *context);
	void *context;
};

/* Fails unless each of the user's folders can be read. */
struct error *debug_folders_check(const char *const *folders);

enum debug_status {
	DEBUG_ABSENT,
	DEBUG_FOUND,
	DEBUG_MISMATCHED, /* only a file of another build was found */
	DEBUG_CORRUPT,
};

/*
 * Looks by build id and debuglink, unless the file has DWARF of its own. The file found then serves
 * every lookup on the file. Reads no DWARF, so it is quick.
 */
enum debug_status elf_attach_debug_file(struct elf_file *file, const struct debug_search *search);
/* The same, and then loads and checks all that elf_source_at() needs. */
enum debug_status elf_find_debug_file(struct elf_file *file, const struct debug_search *search);
/* After elf_file_resume(): opens the debug file again, or starts afresh if that has changed. */
void elf_resume_debug_file(struct elf_file *file, const struct debug_search *search);

/*
 * For a file that is gone: any copy or debug file of that build. Sets *out on DEBUG_FOUND; give it
 * to elf_find_debug_file() next.
 */
enum debug_status elf_open_build(const char *build_id, const struct debug_search *search,
				 struct elf_file **out);
/* Whether the file has this build id, and has not been cut short. */
bool elf_is_whole_build(struct elf_file *file, const char *build_id);
/* The build id of the file into which dwz moved part of its DWARF, as a new text; or NULL. */
char *elf_shared_dwarf_id(struct elf_file *file);
