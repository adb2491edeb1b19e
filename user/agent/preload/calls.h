/* The counting rules, applied around one call of an allocator. */
#pragma once

#include "agent/preload/library.h"

/* The registers that a function can return. Few use the second, for the size of the block. */
struct result_words {
	uint64_t first;
	uint64_t second;
};

/* Every entry point takes only integers and pointers, and ignores those that it does not expect. */
#define MAX_ARGUMENTS 6
typedef struct result_words (*entry_function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
					      uint64_t);

/* The functions that every allocator has. */
struct real_functions {
	void *malloc;
	void *calloc;
	void *realloc;
	void *reallocarray; /* NULL before glibc 2.26 */
	void *free;
	void *posix_memalign;
	void *aligned_alloc;
	void *memalign;
	void *valloc;
	void *pvalloc;
};

extern HIDDEN struct real_functions real;

void calls_start(void);
struct result_words call_redirected(const struct redirect *entry, const uint64_t *arguments,
				    const struct caller *caller);

/* Whether a call is the allocator's own doing. */
bool is_inner_call(const struct caller *caller);
