/* How much a heap holds in each class of sizes, by the allocator's own account. */
#pragma once

#include "memory/request.h"

/* Four for each power of two, as most allocators have. */
#define BLOCK_CLASSES 192

struct class_counts {
	uint64_t blocks[BLOCK_CLASSES];
	uint64_t bytes[BLOCK_CLASSES]; /* at usable sizes */
};

static inline unsigned block_class(uint64_t size)
{
	return MIN(size_bin((size - !!size) | 15) / 2, BLOCK_CLASSES - 1);
}

static inline uint64_t block_class_ceiling(unsigned class)
{
	return bin_floor(2 * class + 2);
}

/* Safe on any thread. The caller frees the result, which is NULL if the heap cannot be listed. */
struct class_counts *memory_count_classes(const struct memory_request *request);
