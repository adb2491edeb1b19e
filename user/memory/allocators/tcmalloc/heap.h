/* A tcmalloc, while it is being read. */
#pragma once

#include "memory/allocators/listing.h"
#include "memory/allocators/tcmalloc/state.h"

struct used_span {
	uint64_t record;
	struct address_range range;
	uint64_t block_bytes;
	uint8_t size_class;
};

struct tcmalloc_heap {
	struct heap_listing *listing;
	struct tcmalloc_state state;
	struct word_cache records;
	struct word_cache links; /* the first words of free blocks */
	GArray *spans;		 /* struct used_span, by address */
	uint64_t span_bytes;	 /* used or free */
};

/* Walks the page map. Fills `spans`, and the listing's `heap` and `records`. */
void tcmalloc_find_spans(struct tcmalloc_heap *heap);
/* Adds the blocks that a span has handed out. Fails if some of those may really be free. */
bool tcmalloc_add_blocks(struct tcmalloc_heap *heap, const struct used_span *used);
/* For a class whose free lists could not be read: doubts each block that may be on one. */
void tcmalloc_doubt_blocks(struct tcmalloc_heap *heap, const struct used_span *used);
