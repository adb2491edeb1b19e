/* Everything that a reader finds in an allocator's heap. */
#pragma once

#include "memory/block_set.h"
#include "memory/process_memory.h"
#include "profile/memory.h"

/* A thread in the middle of an allocator's call may know a block only by a record's address. */
struct block_handle {
	struct address_range record;
	struct address_range block;
};

/* The arrays hold struct address_range, and are merged once the reader has returned. */
struct heap_listing {
	/* What the program holds, at usable sizes. Blocks in any cache are free, and left out. */
	struct block_set *blocks;
	/* Memory that blocks are handed out from, free or not. Only the blocks in it hold pointers.
	 */
	GArray *heap;
	/* The allocator's own data, static and thread-local too. Pointers there keep no block. */
	GArray *records;
	/* Heap that made no sense, and is left out of `heap`. Any pointer there keeps its block. */
	GArray *unparsed;
	/* Blocks listed here may really be free, as when a cache changed while it was being read.
	 */
	GArray *doubtful;
	GArray *handles; /* unlike the others: struct block_handle */
	struct mallinfo_figures mallinfo;
	bool is_exact; /* starts as true */
};

void heap_listing_init(struct heap_listing *listing);
void heap_listing_clear(struct heap_listing *listing);
/* Does nothing unless a listed block starts at `block`. */
void heap_listing_add_handle(struct heap_listing *listing, uint64_t record, uint64_t record_bytes,
			     uint64_t block);
/* For an allocator that maps no block apart. heap_bytes is what it holds, used or free. */
void heap_listing_set_mallinfo(struct heap_listing *listing, uint64_t heap_bytes);
/* Seals the blocks, and merges the ranges. */
void heap_listing_finish(struct heap_listing *listing);

/* Fills a reading from a finished listing, and claims the heap's pages with their free bytes. */
enum heap_obstacle heap_listing_measure(const struct heap_listing *listing,
					struct process_memory *memory,
					struct memory_reading *reading);
