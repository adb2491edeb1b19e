/* The ELF files of a scanned process, as sources of names. Each is read only as far as needed. */
#pragma once

#include "elf/dwarf/data.h"
#include "memory/process_memory.h"
#include "profile/profile.h"
#include "unwind/cfi.h"

struct data_symbol {
	uint64_t address; /* the file's own */
	uint64_t size;
	const char *name; /* not demangled */
};

struct scan_module {
	struct address_range range; /* of all its segments, in the process */
	uint64_t bias;
	const char *path;
	struct elf_file *elf;

	struct scan_modules *all;
	GArray *symbols; /* struct data_symbol, by address */
	struct data_index *data;
	struct cfi *cfi;
	bool has_dwarf; /* known once a symbol has been looked up */
	bool has_unnamed_root;
};

struct scan_modules *scan_modules_new(struct process_memory *memory,
				      const char *const *symbol_folders);
void scan_modules_free(struct scan_modules *modules);
/* NULL outside the files that could be opened. */
struct scan_module *scan_module_at(const struct scan_modules *modules, uint64_t address);
/* A new array of struct module: the files that had no name for a root. */
GArray *scan_modules_unnamed(const struct scan_modules *modules);
/* Says which those are. */
void scan_modules_add_notices(const struct scan_modules *modules, struct profile *profile);

/* The variable or table that holds an address of the process, or NULL. */
const struct data_symbol *scan_module_symbol(struct scan_module *module, uint64_t address);
/* A new name for the function that holds an address of the process, or NULL. */
char *scan_module_function(struct scan_module *module, uint64_t address);
const struct data_index *scan_module_data(struct scan_module *module);
struct unwind_rule scan_module_rule(struct scan_module *module, uint64_t address);
/* The segment whose bytes in the file hold an address of the process, or NULL. */
const Elf64_Phdr *scan_module_segment(const struct scan_module *module, uint64_t address);
