/* Reads a process's memory a window at a time, and finds the words that point into a set's blocks.
 */
#pragma once

#include "memory/block_set.h"
#include "memory/process_memory.h"

/* A heap is read in this many parts, on several threads if it is large. */
#define PART_COUNT 4
#define MIN_THREADED_BYTES (16 * MIB)
#define WINDOW_BYTES (128 * KIB)
#define MAX_BLOCKS ((1U << 30) - 1)
/* An edge is a block's number, with this flag if the pointer is to the block's middle. */
#define EDGE_IS_INTERIOR (1U << 30)
#define edge_block(edge) ((edge)&MAX_BLOCKS)

struct found_pointer {
	uint32_t word; /* its index in the window */
	uint32_t edge;
};

struct pointer_stream {
	struct process_memory *memory;
	const struct block_set *targets;
	uint64_t pointer_mask;
	uint64_t unread_bytes; /* that were resident, and could not be read */

	struct address_range window;
	size_t pointer_count;
	struct found_pointer pointers[WINDOW_BYTES / WORD_BYTES];
	uint64_t words[WINDOW_BYTES / WORD_BYTES + 4]; /* with zeros after the window's */
};

/* The caller frees it with g_free(). */
struct pointer_stream *pointer_stream_new(struct process_memory *memory,
					  const struct block_set *targets, uint64_t pointer_mask);

/* Moves the window to the start of a resident range. Fails if the range is empty, or on a stop. */
bool pointer_stream_load(struct pointer_stream *stream, uint64_t start, uint64_t end);
/* The same for the first of the range's pages that the page table lists. */
bool pointer_stream_load_listed(struct pointer_stream *stream, uint64_t start, uint64_t end);

/* The edge for one pointer, or NO_BLOCK. */
static inline uint32_t pointer_stream_resolve(const struct pointer_stream *stream, uint64_t pointer)
{
	bool is_start;
	const uint32_t block =
		block_set_find(stream->targets, pointer & stream->pointer_mask, &is_start);

	return is_start ? block : block | EDGE_IS_INTERIOR;
}
