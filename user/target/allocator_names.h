/* The names by which allocators are known, and how each function takes its arguments. */
#pragma once

#include <stddef.h>

#include "bpf/shared.h"

struct known_function {
	const char *name; /* NULL ends a table */
	enum call_action action;
	__u8 pointer_arg;
	__u8 size_arg;
	__u8 count_arg;
};

/* What any allocator may define, with or without a prefix. */
extern const struct known_function standard_functions[];
/* Further functions of single allocators, after the same prefix. */
extern const struct known_function jemalloc_functions[];
extern const struct known_function sanitizer_functions[];
extern const struct known_function tcmalloc_functions[];
extern const struct known_function mimalloc_functions[];
extern const struct known_function snmalloc_functions[];
extern const struct known_function rpmalloc_functions[];
extern const struct known_function tbb_functions[];
/* C++'s operator new and operator delete. */
extern const struct known_function operator_functions[];
/* What Google's tcmalloc defines besides, with no prefix. */
extern const struct known_function google_tcmalloc_functions[];
/* The ways to get memory from the kernel, and to give it back. */
extern const struct known_function system_functions[];

struct call_shape known_shape(const struct known_function *function, enum allocator allocator);
/* The shape of a standard function; the action is CALL_NONE for any other name. */
struct call_shape standard_shape(const char *name);
