/*
 * An allocator whose entry points are ifuncs. Each picks one of two functions, which have no
 * telling names. With -DBY_TABLE the choice cannot be read from the code. -DPREFIX=... renames
 * them.
 */
#include <string.h>

#define malloc bump_malloc
#define calloc bump_calloc
#define realloc bump_realloc
#define free bump_free
#pragma GCC visibility push(hidden)
#include "bump_allocator.c" /* NOLINT(bugprone-suspicious-include) */
#pragma GCC visibility pop
#undef malloc
#undef calloc
#undef realloc
#undef free

#ifndef PREFIX
#define PREFIX ""
#endif

static volatile int is_fast = 1;

#ifdef BY_TABLE
#define PICK(function, other)                                        \
	({                                                           \
		static void *volatile table[] = { other, function }; \
		table[is_fast];                                      \
	})
#else
#define PICK(function, other) (is_fast ? (void *)(function) : (void *)(other))
#endif

#define INDIRECT(name)                                                \
	static __attribute__((noipa)) void other_##name(void)         \
	{                                                             \
		__builtin_trap();                                     \
	}                                                             \
	static __typeof__(&bump_##name) pick_##name(void)             \
	{                                                             \
		return PICK(bump_##name, other_##name);               \
	}                                                             \
	__typeof__(bump_##name) indirect_##name __asm__(PREFIX #name) \
		__attribute__((ifunc("pick_" #name)));

INDIRECT(malloc)
INDIRECT(calloc)
INDIRECT(realloc)
INDIRECT(free)
