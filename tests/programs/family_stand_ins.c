/* Debian has neither snmalloc nor rpmalloc. These have their names, and ignore their arguments. */
#include <stddef.h>

static _Alignas(64) char blocks[100][512];
static size_t used;

#define STAND_IN(name)                          \
	void *name(void);                       \
	__attribute__((noipa)) void *name(void) \
	{                                       \
		return blocks[used++];          \
	}

#ifdef SNMALLOC
STAND_IN(sn_rust_alloc)
STAND_IN(sn_rust_alloc_zeroed)
STAND_IN(sn_rust_realloc)
STAND_IN(sn_rust_dealloc)
#else
STAND_IN(rpaligned_alloc)
STAND_IN(rpaligned_calloc)
STAND_IN(rpaligned_realloc)
STAND_IN(rpaligned_zalloc)
STAND_IN(rpcalloc)
STAND_IN(rpfree)
STAND_IN(rpmalloc)
STAND_IN(rpmalloc_heap_acquire)
STAND_IN(rpmalloc_heap_aligned_alloc)
STAND_IN(rpmalloc_heap_aligned_calloc)
STAND_IN(rpmalloc_heap_aligned_realloc)
STAND_IN(rpmalloc_heap_aligned_zalloc)
STAND_IN(rpmalloc_heap_alloc)
STAND_IN(rpmalloc_heap_calloc)
STAND_IN(rpmalloc_heap_free)
STAND_IN(rpmalloc_heap_realloc)
STAND_IN(rpmalloc_initialize)
STAND_IN(rpzalloc)
#endif
