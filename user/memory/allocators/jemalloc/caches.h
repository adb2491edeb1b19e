/* jemalloc's thread caches: for each size class, a stack of pointers to free blocks. */
#pragma once

#include "memory/allocators/jemalloc/heap.h"

struct cache_bin {
	uint64_t header;
	struct address_range stack; /* the blocks are at its end */
	uint8_t size_class;
};

struct jemalloc_caches {
	GArray *bins;	    /* struct cache_bin, of all caches */
	GArray *records;    /* struct address_range */
	GArray *own_blocks; /* uint64_t: each lies in a block that jemalloc allocated for a thread
			     */
};

void jemalloc_caches_find(struct jemalloc_heap *heap, struct jemalloc_caches *caches);
void jemalloc_caches_clear(struct jemalloc_caches *caches);

/* How many blocks a bin holds. */
uint64_t cache_bin_count(struct jemalloc_heap *heap, const struct cache_bin *bin);
