/*
 * Tells Python's references from stale words, which its uncleared blocks are full of. A reference
 * often points past a block's start, so in a Python heap EDGE_IS_INTERIOR marks what is no
 * reference.
 */
#pragma once

#include "memory/scan/pointer_stream.h"
#include "memory/scan/python/types.h"

/* Where a block's object has its parts. All 0 if the block is no object. */
struct python_object {
	struct address_range links; /* the collector's */
	uint64_t fields_end;
};

/* `words` are those of the block that starts at `start`. */
struct python_object python_object_in(uint64_t start, const uint64_t *words, uint64_t word_count,
				      struct python_type type);

/*
 * Corrects the flags of the stream's pointers from index `first` on that lie in the block, and
 * drops the collector's links. Returns the new index of the first.
 */
size_t python_sort_out_pointers(struct pointer_stream *stream, size_t first,
				struct address_range block, struct python_object object);
