/* With bump_allocator.c, a stand-in for Google's tcmalloc. None of these calls malloc. */
#include <stddef.h>

struct sized_block {
	void *block;
	size_t size;
};

static _Alignas(16) char blocks[64][16];
static int used;

#define DEFINE(name, symbol)                                                    \
	struct sized_block name(void) __asm__(symbol);                          \
	struct sized_block name(void)                                           \
	{                                                                       \
		return (struct sized_block){ blocks[used++], sizeof(*blocks) }; \
	}

DEFINE(fingerprint, "TCMallocInternalMalloc")
DEFINE(hinted, "_Znam12__hot_cold_t")
DEFINE(sized, "__size_returning_new")
DEFINE(sized_nothrow, "tcmalloc_size_returning_operator_new_aligned_hot_cold_nothrow")
DEFINE(at_least, "aligned_alloc_at_least")
DEFINE(token_malloc, "__alloc_token_1_malloc")
DEFINE(token_new, "__alloc_token_1__ZnwmSt11align_val_tRKSt9nothrow_t12__hot_cold_t")
