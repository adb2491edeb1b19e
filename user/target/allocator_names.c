#include "target/allocator_names.h"

#include <glib.h>
#include <string.h>

#include "bpf/allocation_function.h"

/* The columns after the action are the positions of the pointer, the size and the count. */

const struct known_function standard_functions[] = {
	{ "malloc", CALL_ALLOCATE, 0, 1, 0 },
	{ "calloc", CALL_ALLOCATE, 0, 2, 1 },
	{ "realloc", CALL_REALLOCATE, 1, 2, 0 },
	{ "reallocarray", CALL_REALLOCATE, 1, 3, 2 },
	{ "reallocf", CALL_REALLOCATE_OR_FREE, 1, 2, 0 },
	{ "posix_memalign", CALL_ALLOCATE_INTO, 1, 3, 0 },
	{ "aligned_alloc", CALL_ALLOCATE, 0, 2, 0 },
	{ "memalign", CALL_ALLOCATE, 0, 2, 0 },
	{ "valloc", CALL_ALLOCATE, 0, 1, 0 },
	{ "pvalloc", CALL_ALLOCATE, 0, 1, 0 },
	{ "free", CALL_FREE, 1, 0, 0 },
	{ "cfree", CALL_FREE, 1, 0, 0 },
	{ "free_sized", CALL_FREE, 1, 2, 0 },
	{ "free_aligned_sized", CALL_FREE, 1, 3, 0 },
	{ "mallocx", CALL_ALLOCATE, 0, 1, 0 },
	{ "rallocx", CALL_REALLOCATE, 1, 2, 0 },
	{ "xallocx", CALL_RESIZE, 1, 2, 0 },
	{ "dallocx", CALL_FREE, 1, 0, 0 },
	{ "sdallocx", CALL_FREE, 1, 2, 0 },
	{ "malloc_trim", CALL_TRIM, 0, 0, 0 },
	{ 0 },
};

/* Redis adds these to its jemalloc, and calls them in place of the standard ones. */
const struct known_function jemalloc_functions[] = {
	{ "malloc_with_usize", CALL_ALLOCATE, 0, 1, 0 },
	{ "calloc_with_usize", CALL_ALLOCATE, 0, 2, 1 },
	{ "realloc_with_usize", CALL_REALLOCATE, 1, 2, 0 },
	{ "free_with_usize", CALL_FREE, 1, 0, 0 },
	{ 0 },
};

const struct known_function sanitizer_functions[] = {
	{ "strdup", CALL_ALLOCATE, 0, 0, 0 },
	{ "__strdup", CALL_ALLOCATE, 0, 0, 0 },
	{ 0 },
};

const struct known_function tcmalloc_functions[] = {
	{ "malloc_skip_new_handler", CALL_ALLOCATE, 0, 1, 0 },
	{ "new", CALL_NEW, 0, 1, 0 },
	{ "newarray", CALL_NEW, 0, 1, 0 },
	{ "new_aligned", CALL_NEW, 0, 1, 0 },
	{ "newarray_aligned", CALL_NEW, 0, 1, 0 },
	{ "new_nothrow", CALL_ALLOCATE, 0, 1, 0 },
	{ "newarray_nothrow", CALL_ALLOCATE, 0, 1, 0 },
	{ "new_aligned_nothrow", CALL_ALLOCATE, 0, 1, 0 },
	{ "newarray_aligned_nothrow", CALL_ALLOCATE, 0, 1, 0 },
	{ "delete", CALL_FREE, 1, 0, 0 },
	{ "deletearray", CALL_FREE, 1, 0, 0 },
	{ "delete_sized", CALL_FREE, 1, 2, 0 },
	{ "deletearray_sized", CALL_FREE, 1, 2, 0 },
	{ "delete_nothrow", CALL_FREE, 1, 0, 0 },
	{ "deletearray_nothrow", CALL_FREE, 1, 0, 0 },
	{ "delete_aligned", CALL_FREE, 1, 0, 0 },
	{ "deletearray_aligned", CALL_FREE, 1, 0, 0 },
	{ "delete_sized_aligned", CALL_FREE, 1, 2, 0 },
	{ "deletearray_sized_aligned", CALL_FREE, 1, 2, 0 },
	{ "delete_aligned_nothrow", CALL_FREE, 1, 0, 0 },
	{ "deletearray_aligned_nothrow", CALL_FREE, 1, 0, 0 },
	{ 0 },
};

/* Most of mimalloc's functions have twins that take a heap, or a thread's part of one, first. */
#define AFTER_HEAP(position) ((position) ? (position) + 1 : 0)
#define TWIN(name, action, pointer, size, count)                                       \
	{                                                                              \
		name, action, AFTER_HEAP(pointer), AFTER_HEAP(size), AFTER_HEAP(count) \
	}
#define WITH_TWINS(name, ...) \
	{ name, __VA_ARGS__ }, TWIN("heap_" name, __VA_ARGS__), TWIN("theap_" name, __VA_ARGS__)

const struct known_function mimalloc_functions[] = {
	WITH_TWINS("malloc", CALL_ALLOCATE, 0, 1, 0),
	WITH_TWINS("malloc_small", CALL_ALLOCATE, 0, 1, 0),
	WITH_TWINS("malloc_aligned", CALL_ALLOCATE, 0, 1, 0),
	WITH_TWINS("malloc_aligned_at", CALL_ALLOCATE, 0, 1, 0),
	WITH_TWINS("zalloc", CALL_ALLOCATE, 0, 1, 0),
	WITH_TWINS("zalloc_small", CALL_ALLOCATE, 0, 1, 0),
	WITH_TWINS("zalloc_aligned", CALL_ALLOCATE, 0, 1, 0),
	WITH_TWINS("zalloc_aligned_at", CALL_ALLOCATE, 0, 1, 0),
	WITH_TWINS("mallocn", CALL_ALLOCATE, 0, 2, 1),
	WITH_TWINS("calloc", CALL_ALLOCATE, 0, 2, 1),
	WITH_TWINS("calloc_aligned", CALL_ALLOCATE, 0, 2, 1),
	WITH_TWINS("calloc_aligned_at", CALL_ALLOCATE, 0, 2, 1),
	WITH_TWINS("realloc", CALL_REALLOCATE, 1, 2, 0),
	WITH_TWINS("realloc_aligned", CALL_REALLOCATE, 1, 2, 0),
	WITH_TWINS("realloc_aligned_at", CALL_REALLOCATE, 1, 2, 0),
	WITH_TWINS("rezalloc", CALL_REALLOCATE, 1, 2, 0),
	WITH_TWINS("rezalloc_aligned", CALL_REALLOCATE, 1, 2, 0),
	WITH_TWINS("rezalloc_aligned_at", CALL_REALLOCATE, 1, 2, 0),
	WITH_TWINS("reallocn", CALL_REALLOCATE, 1, 3, 2),
	WITH_TWINS("recalloc", CALL_REALLOCATE, 1, 3, 2),
	WITH_TWINS("recalloc_aligned", CALL_REALLOCATE, 1, 3, 2),
	WITH_TWINS("recalloc_aligned_at", CALL_REALLOCATE, 1, 3, 2),
	WITH_TWINS("reallocf", CALL_REALLOCATE_OR_FREE, 1, 2, 0),
	WITH_TWINS("strdup", CALL_ALLOCATE, 0, 0, 0),
	WITH_TWINS("strndup", CALL_ALLOCATE, 0, 0, 0),
	{ "umalloc", CALL_ALLOCATE, 0, 1, 0 },
	{ "umalloc_small", CALL_ALLOCATE, 0, 1, 0 },
	{ "umalloc_aligned", CALL_ALLOCATE, 0, 1, 0 },
	{ "uzalloc_small", CALL_ALLOCATE, 0, 1, 0 },
	{ "uzalloc_aligned", CALL_ALLOCATE, 0, 1, 0 },
	{ "ucalloc", CALL_ALLOCATE, 0, 2, 1 },
	{ "urealloc", CALL_REALLOCATE, 1, 2, 0 },
	{ "expand", CALL_EXPAND, 1, 2, 0 },
	{ "new", CALL_NEW, 0, 1, 0 },
	{ "new_aligned", CALL_NEW, 0, 1, 0 },
	{ "new_n", CALL_NEW, 0, 2, 1 },
	{ "heap_alloc_new", CALL_NEW, 0, 2, 0 },
	{ "heap_alloc_new_n", CALL_NEW, 0, 3, 2 },
	{ "theap_alloc_new", CALL_NEW, 0, 2, 0 },
	{ "theap_alloc_new_n", CALL_NEW, 0, 3, 2 },
	{ "theap_alloc_new_nothrow", CALL_ALLOCATE, 0, 2, 0 },
	{ "new_nothrow", CALL_ALLOCATE, 0, 1, 0 },
	{ "new_aligned_nothrow", CALL_ALLOCATE, 0, 1, 0 },
	{ "ufree", CALL_FREE, 1, 0, 0 },
	{ "free_small", CALL_FREE, 1, 0, 0 },
	{ "free_small_nonnull", CALL_FREE, 1, 0, 0 },
	{ "free_small_local", CALL_FREE, 1, 0, 0 },
	{ "free_small_local_nonnull", CALL_FREE, 1, 0, 0 },
	{ "free_size", CALL_FREE, 1, 2, 0 },
	{ "free_size_aligned", CALL_FREE, 1, 2, 0 },
	{ "free_aligned", CALL_FREE, 1, 0, 0 },
	{ 0 },
};

const struct known_function snmalloc_functions[] = {
	{ "rust_alloc", CALL_ALLOCATE, 0, 2, 0 },
	{ "rust_alloc_zeroed", CALL_ALLOCATE, 0, 2, 0 },
	{ "rust_realloc", CALL_REALLOCATE, 1, 4, 0 },
	{ "rust_dealloc", CALL_FREE, 1, 3, 0 },
	{ 0 },
};

const struct known_function rpmalloc_functions[] = {
	{ "malloc", CALL_ALLOCATE, 0, 1, 0 },
	{ "zalloc", CALL_ALLOCATE, 0, 1, 0 },
	{ "aligned_alloc", CALL_ALLOCATE, 0, 2, 0 },
	{ "aligned_zalloc", CALL_ALLOCATE, 0, 2, 0 },
	{ "aligned_calloc", CALL_ALLOCATE, 0, 3, 2 },
	{ "aligned_realloc", CALL_REALLOCATE, 1, 3, 0 },
	{ "malloc_heap_alloc", CALL_ALLOCATE, 0, 2, 0 },
	{ "malloc_heap_aligned_alloc", CALL_ALLOCATE, 0, 3, 0 },
	{ "malloc_heap_aligned_zalloc", CALL_ALLOCATE, 0, 3, 0 },
	{ "malloc_heap_calloc", CALL_ALLOCATE, 0, 3, 2 },
	{ "malloc_heap_aligned_calloc", CALL_ALLOCATE, 0, 4, 3 },
	{ "malloc_heap_realloc", CALL_REALLOCATE, 2, 3, 0 },
	{ "malloc_heap_aligned_realloc", CALL_REALLOCATE, 2, 4, 0 },
	{ "malloc_heap_free", CALL_FREE, 2, 0, 0 },
	{ 0 },
};

const struct known_function tbb_functions[] = {
	{ "malloc", CALL_ALLOCATE, 0, 1, 0 },
	{ "aligned_malloc", CALL_ALLOCATE, 0, 1, 0 },
	{ "aligned_realloc", CALL_REALLOCATE, 1, 2, 0 },
	{ "aligned_free", CALL_FREE, 1, 0, 0 },
	{ 0 },
};

#define WITH_ARRAY_FORM(single, array, arguments, ...) \
	{ single arguments, __VA_ARGS__ },             \
	{                                              \
		array arguments, __VA_ARGS__           \
	}
#define NEW(arguments, action) WITH_ARRAY_FORM("_Znwm", "_Znam", arguments, action, 0, 1, 0)
#define DELETE(arguments, size) \
	WITH_ARRAY_FORM("_ZdlPv", "_ZdaPv", arguments, CALL_FREE, 1, size, 0)
#define ALIGNED "St11align_val_t"
#define NOTHROW "RKSt9nothrow_t"

const struct known_function operator_functions[] = {
	NEW("", CALL_NEW),
	NEW(ALIGNED, CALL_NEW),
	NEW(NOTHROW, CALL_ALLOCATE),
	NEW(ALIGNED NOTHROW, CALL_ALLOCATE),
	DELETE("", 0),
	DELETE(ALIGNED, 0),
	DELETE(NOTHROW, 0),
	DELETE(ALIGNED NOTHROW, 0),
	DELETE("m", 2),
	DELETE("m" ALIGNED, 2),
	{ 0 },
};

#define HINTED "12__hot_cold_t"
#define WITH_OPTIONS(name, suffix, action)                                             \
	{ name suffix, action, 0, 1, 0 }, { name "_aligned" suffix, action, 0, 1, 0 }, \
		{ name "_hot_cold" suffix, action, 0, 1, 0 },                          \
	{                                                                              \
		name "_aligned_hot_cold" suffix, action, 0, 1, 0                       \
	}

/* All but the operators return the block's real size too, as a second word. */
const struct known_function google_tcmalloc_functions[] = {
	NEW(HINTED, CALL_NEW),
	NEW(ALIGNED HINTED, CALL_NEW),
	NEW(NOTHROW HINTED, CALL_ALLOCATE),
	NEW(ALIGNED NOTHROW HINTED, CALL_ALLOCATE),
	WITH_OPTIONS("__size_returning_new", "", CALL_NEW),
	WITH_OPTIONS("tcmalloc_size_returning_operator_new", "", CALL_NEW),
	WITH_OPTIONS("tcmalloc_size_returning_operator_new", "_nothrow", CALL_ALLOCATE),
	{ "alloc_at_least", CALL_ALLOCATE, 0, 1, 0 },
	{ "aligned_alloc_at_least", CALL_ALLOCATE, 0, 2, 0 },
	{ 0 },
};

const struct known_function system_functions[] = {
	{ "mmap", CALL_MMAP, 1, 2, 0 },	      { "mmap64", CALL_MMAP, 1, 2, 0 },
	{ "munmap", CALL_MUNMAP, 1, 2, 0 },   { "mremap", CALL_MREMAP, 1, 2, 0 },
	{ "madvise", CALL_MADVISE, 1, 2, 0 }, { "brk", CALL_BRK, 1, 0, 0 },
	{ "sbrk", CALL_SBRK, 0, 1, 0 },	      { 0 },
};

static enum allocation_function function_named(const char *name)
{
	if (g_str_has_prefix(name, "_Zn"))
		return name[3] == 'a' ? FUNCTION_NEW_ARRAY : FUNCTION_NEW;
	for (enum allocation_function at = FUNCTION_UNKNOWN + 1; at < FUNCTION_COUNT; at++)
		if (g_str_equal(name, allocation_function_name(at)))
			return at;
	return FUNCTION_UNKNOWN;
}

struct call_shape known_shape(const struct known_function *function, enum allocator allocator)
{
	return (struct call_shape){
		.action = function->action,
		.allocator = allocator,
		.pointer_arg = function->pointer_arg,
		.size_arg = function->size_arg,
		.count_arg = function->count_arg,
		.function = function_named(function->name ?: ""),
	};
}

struct call_shape standard_shape(const char *name)
{
	const struct known_function *function = standard_functions;

	while (function->name && strcmp(function->name, name) != 0)
		function++;
	return known_shape(function, ALLOCATOR_NONE);
}
