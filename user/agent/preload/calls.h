/* The hooks of malloc and its kin, which count a call around the real function. */
#pragma once

#include "agent/preload/library.h"

/* The registers that a function can return. Few use the second, for the size of the block. */
struct result_words {
	uint64_t first;
	uint64_t second;
};

/* Every entry point takes only integers and pointers, and ignores any extra arguments. */
#define MAX_ARGUMENTS 6
typedef struct result_words (*entry_function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
					      uint64_t);

struct result_words call_redirected(const struct redirect *entry, const uint64_t *arguments,
				    const struct caller *caller);
