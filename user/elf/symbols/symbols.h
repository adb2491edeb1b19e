/* Addresses to functions, and functions by name. */
#pragma once

#include "elf/file.h"

struct elf_function {
	const char *name; /* not demangled; valid until the next call on this file */
	uint64_t address;
	uint64_t size;
	uint64_t offset; /* of the address that was asked for, without ARM's Thumb bit */
};

/*
 * False unless a function contains the address. The first table that has one answers: .dynsym,
 * .symtab, the debug file's, MiniDebugInfo. Within a table the function that starts last wins,
 * then the shortest, and of aliases the plainest name.
 */
bool elf_function_at(struct elf_file *file, uint64_t address, struct elf_function *function);
/*
 * The same, but a function nested in that one wins from a later table too, as a local one in an
 * exported one. That takes a search of every table; of MiniDebugInfo only after
 * elf_find_debug_file(), which unpacks it anyway. Go's own table comes last.
 */
bool elf_innermost_function_at(struct elf_file *file, uint64_t address,
			       struct elf_function *function);
/* Announces lookups. If there are many, the first lookup builds an index at once. */
void elf_expect_lookups(struct elf_file *file, uint32_t count);

struct elf_symbol {
	const char *name; /* valid during the visit */
	uint64_t address;
	uint64_t size;
	uint8_t type;	 /* STT_* */
	bool is_defined; /* false for an import */
	bool is_dynamic;
};

/* Visits .dynsym and .symtab, or the dynamic segment's symbols if there are no section headers. */
void elf_each_symbol(struct elf_file *file,
		     void (*visit)(const struct elf_symbol *symbol, void *context), void *context);
/* Visits the symbols that strip removed, from an attached debug file or MiniDebugInfo. */
void elf_each_stripped_symbol(struct elf_file *file,
			      void (*visit)(const struct elf_symbol *symbol, void *context),
			      void *context);

/* Android's linker puts a prefix before all of its symbols, mangled or not. */
const char *elf_skip_linker_prefix(const char *name);
/* Compilers name the copies and parts that they make of a function: parse.part.0, parse.cold. */
size_t elf_length_without_clone_suffix(const char *name);
/* A C++ or Rust name as it was written; any other as it is. The caller frees it. */
char *elf_demangle(const char *name);
/* Likewise, but cached in the file, since inlined functions recur. Valid until the next call. */
const char *elf_demangle_in(struct elf_file *file, const char *name);
