/* The standard function that a program called for a block. */
#pragma once

/* Saved in profiles: add only at the end. */
enum allocation_function {
	FUNCTION_UNKNOWN, /* another one, or several */
	FUNCTION_MALLOC,
	FUNCTION_CALLOC,
	FUNCTION_REALLOC,
	FUNCTION_REALLOCARRAY,
	FUNCTION_POSIX_MEMALIGN,
	FUNCTION_ALIGNED_ALLOC,
	FUNCTION_MEMALIGN,
	FUNCTION_VALLOC,
	FUNCTION_PVALLOC,
	FUNCTION_STRDUP,
	FUNCTION_NEW,
	FUNCTION_NEW_ARRAY,
	FUNCTION_COUNT,
};

/* NULL if it is out of range. */
static inline const char *allocation_function_name(enum allocation_function function)
{
	static const char *const names[FUNCTION_COUNT] = {
		[FUNCTION_UNKNOWN] = "unknown",
		[FUNCTION_MALLOC] = "malloc",
		[FUNCTION_CALLOC] = "calloc",
		[FUNCTION_REALLOC] = "realloc",
		[FUNCTION_REALLOCARRAY] = "reallocarray",
		[FUNCTION_POSIX_MEMALIGN] = "posix_memalign",
		[FUNCTION_ALIGNED_ALLOC] = "aligned_alloc",
		[FUNCTION_MEMALIGN] = "memalign",
		[FUNCTION_VALLOC] = "valloc",
		[FUNCTION_PVALLOC] = "pvalloc",
		[FUNCTION_STRDUP] = "strdup",
		[FUNCTION_NEW] = "operator new",
		[FUNCTION_NEW_ARRAY] = "operator new[]",
	};

	return function < FUNCTION_COUNT ? names[function] : 0;
}
