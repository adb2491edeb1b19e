/*
 * families FAMILY: takes a marked block from each entry point of "snmalloc", "rpmalloc" or
 * "tbbmalloc", and gives it back. Prints how many.
 */
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <string>

#include "marked.h"

static int blocks;

template <typename... Arguments> static uintptr_t call(const char *name, Arguments... arguments)
{
	const auto function = reinterpret_cast<uintptr_t (*)(...)>(dlsym(RTLD_DEFAULT, name));

	return function((uintptr_t)arguments...);
}

template <typename... Arguments> static uintptr_t take(const char *name, Arguments... arguments)
{
	blocks++;
	return call(name, arguments...);
}

enum {
	SIZE = MARKED_BYTES,
	ALIGN = 64,
	OLD_SIZE = 300
};

static void use_snmalloc()
{
	const uintptr_t old = call("sn_rust_alloc", ALIGN, OLD_SIZE);

	for (auto block :
	     { take("sn_rust_alloc", ALIGN, SIZE), take("sn_rust_alloc_zeroed", ALIGN, SIZE),
	       take("sn_rust_realloc", old, ALIGN, OLD_SIZE, SIZE) })
		call("sn_rust_dealloc", block, ALIGN, SIZE);
}

static void use_rpmalloc()
{
	call("rpmalloc_initialize", 0);

	const uintptr_t heap = call("rpmalloc_heap_acquire");
	const auto old = [=] { return call("rpmalloc_heap_alloc", heap, OLD_SIZE); };

	for (auto block :
	     { take("rpmalloc", SIZE), take("rpzalloc", SIZE), take("rpcalloc", SIZE, 1),
	       take("rpaligned_alloc", ALIGN, SIZE), take("rpaligned_zalloc", ALIGN, SIZE),
	       take("rpaligned_calloc", ALIGN, SIZE, 1),
	       take("rpaligned_realloc", call("rpmalloc", OLD_SIZE), ALIGN, SIZE, OLD_SIZE, 0) })
		call("rpfree", block);
	for (auto block : { take("rpmalloc_heap_alloc", heap, SIZE),
			    take("rpmalloc_heap_aligned_alloc", heap, ALIGN, SIZE),
			    take("rpmalloc_heap_aligned_zalloc", heap, ALIGN, SIZE),
			    take("rpmalloc_heap_calloc", heap, SIZE, 1),
			    take("rpmalloc_heap_aligned_calloc", heap, ALIGN, SIZE, 1),
			    take("rpmalloc_heap_realloc", heap, old(), SIZE, 0),
			    take("rpmalloc_heap_aligned_realloc", heap, old(), ALIGN, SIZE, 0) })
		call("rpmalloc_heap_free", heap, block);
}

static void use_tbb()
{
	const auto old = [] { return call("scalable_malloc", OLD_SIZE); };
	uintptr_t stored;

	take("scalable_posix_memalign", &stored, ALIGN, SIZE);
	for (auto block : { stored, take("scalable_malloc", SIZE), take("scalable_calloc", SIZE, 1),
			    take("scalable_realloc", old(), SIZE) })
		call("scalable_free", block);
	for (auto block : { take("scalable_aligned_malloc", SIZE, ALIGN),
			    take("scalable_aligned_realloc", old(), SIZE, ALIGN) })
		call("scalable_aligned_free", block);
}

int main(int argc, char **argv)
{
	const std::string family = argv[argc - 1];

	(family == "snmalloc" ? use_snmalloc : family == "rpmalloc" ? use_rpmalloc : use_tbb)();
	printf("%d\n", blocks);
	return 0;
}
