/* The dynamic symbols of the objects that the program started with. dlsym() would allocate. */
#pragma once

#include <link.h>
#include <stddef.h>
#include <stdint.h>

struct dynamic_tables {
	Elf64_Sym *symbols;
	const char *names;
	const Elf64_Half *versions;
	const uint32_t *gnu_hash;
	const uint32_t *old_hash;
	struct {
		const Elf64_Rela *entries;
		size_t count;
	} relocations[2]; /* of data, and of calls */
};

struct dynamic_tables dynamic_tables(uintptr_t bias, const Elf64_Dyn *dynamic);
size_t symbol_count(const struct dynamic_tables *tables);

/* What an ifunc's resolver picks, when it is asked as the loader asks it. */
void *resolve_ifunc(void *resolver);

/* Each returns NULL if there is no such function. The definition after this library's: */
void *symbol_next(const char *name);
/* A definition that comes before this library's, and so hides the hook. */
void *symbol_before(const char *name);
void *symbol_of_libc(const char *name);

struct link_map *own_link_map(void);

#define LIBC(name) ((__typeof__(&(name)))symbol_of_libc(#name))
/* Looked up on first use. */
#define NEXT(name) NEXT_AS(__typeof__(&(name)), #name)
#define NEXT_AS(type, name)                                \
	({                                                 \
		static void *_Atomic next_function;        \
		if (!next_function)                        \
			next_function = symbol_next(name); \
		(type) next_function;                      \
	})
