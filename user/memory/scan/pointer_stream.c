#include "memory/scan/pointer_stream.h"

#define PREFETCH_DISTANCE 16

struct pointer_stream *pointer_stream_new(struct process_memory *memory,
					  const struct block_set *targets, uint64_t pointer_mask)
{
	struct pointer_stream *stream = g_new(struct pointer_stream, 1);

	stream->memory = memory;
	stream->targets = targets;
	stream->pointer_mask = pointer_mask;
	stream->unread_bytes = stream->pointer_count = 0;
	stream->window = (struct address_range){ 0 };
	return stream;
}

/* Pages that have gone since they were listed read as zeros. */
static void read_window(struct pointer_stream *stream)
{
	const struct address_range window = stream->window;
	const uint64_t page_bytes = stream->memory->pages.page_bytes;
	uint8_t *bytes = (uint8_t *)stream->words;

	memset(bytes + (window.end - window.start), 0, sizeof(stream->words) - WINDOW_BYTES);
	if (process_memory_read(stream->memory, window.start, bytes, window.end - window.start))
		return;
	for (uint64_t at = window.start, end; at < window.end; at = end) {
		end = MIN(round_down(at, page_bytes) + page_bytes, window.end);
		if (process_memory_read(stream->memory, at, bytes + (at - window.start), end - at))
			continue;
		memset(bytes + (at - window.start), 0, end - at);
		stream->unread_bytes += end - at;
	}
}

/* Notes the words between the set's lowest and highest address, with no branch to mispredict. */
static size_t find_candidates(struct pointer_stream *stream)
{
	const GArray *extents = stream->targets->extents;

	if (!extents->len)
		return 0;

	const uint64_t low = MAX(g_array_index(extents, struct address_range, 0).start, 1);
	const uint64_t span =
		g_array_index(extents, struct address_range, extents->len - 1).end - low;
	const uint32_t word_count = (stream->window.end - stream->window.start) / WORD_BYTES;
	const uint64_t mask = stream->pointer_mask;
	size_t count = 0;

#pragma GCC unroll 4
	for (uint32_t i = 0; i < word_count; i++) {
		stream->pointers[count].word = i;
		count += (stream->words[i] & mask) - low < span;
	}
	return count;
}

/* GCC drops a call that only prefetches, unless it is inlined first. */
static inline __attribute__((always_inline)) void
prefetch_target(const struct pointer_stream *stream, uint64_t pointer)
{
	const uint64_t address = pointer & stream->pointer_mask;
	const struct block_zone *zone = block_set_zone(stream->targets, address);

	if (zone && zone->cells)
		__builtin_prefetch(block_zone_cell(zone, address));
}

bool pointer_stream_load(struct pointer_stream *stream, uint64_t start, uint64_t end)
{
	if (start >= end || stream->memory->has_stopped)
		return false;
	stream->window = (struct address_range){ start, MIN(end, start + WINDOW_BYTES) };
	read_window(stream);

	struct found_pointer *pointers = stream->pointers;
	const size_t candidates = find_candidates(stream);
	size_t count = 0;

	for (size_t i = 0; i < candidates; i++) {
		const uint32_t word = pointers[i].word;

		if (i + PREFETCH_DISTANCE < candidates)
			prefetch_target(stream,
					stream->words[pointers[i + PREFETCH_DISTANCE].word]);

		const uint32_t edge = pointer_stream_resolve(stream, stream->words[word]);

		pointers[count] = (struct found_pointer){ word, edge };
		count += edge != NO_BLOCK;
	}
	stream->pointer_count = count;
	return true;
}

bool pointer_stream_load_listed(struct pointer_stream *stream, uint64_t start, uint64_t end)
{
	const struct page_run *run = page_table_run_from(&stream->memory->pages, start);

	return run &&
	       pointer_stream_load(stream, MAX(start, run->range.start), MIN(end, run->range.end));
}
