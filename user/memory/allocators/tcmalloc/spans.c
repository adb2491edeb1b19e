/* Reads tcmalloc's page map, and the spans that it leads to. */
#include "memory/allocators/tcmalloc/heap.h"

#define MAX_SPAN_BLOCKS (UINT16_MAX + 1)
/* The records of spans are cut from pieces of this size. */
#define RECORD_PIECE_BYTES (128 * KIB)
#define MAX_ATTEMPTS 3

/* The records between two nearby ones are unused, and may hold stale pointers. */
static void add_span_records(GArray *records, GArray *in_use)
{
	const struct address_range *last = NULL;

	ranges_merge(in_use);
	FOR_EACH(const struct address_range, range, in_use) {
		const uint64_t gap = last ? range->start - last->end : 0;
		const uint64_t start = gap < RECORD_PIECE_BYTES && gap % sizeof(struct span) == 0
					       ? range->start - gap
					       : range->start;

		ranges_add(records, start, range->end - start);
		last = range;
	}
}

/* A block that tcmalloc has sampled gets a span to itself, and a record that starts with its size.
 */
static uint64_t block_bytes(struct tcmalloc_heap *heap, const struct span *span)
{
	const struct tcmalloc_state *state = &heap->state;
	const uint64_t span_bytes = span->page_count << state->page_shift;

	if (span->size_class)
		return state->classes.block_bytes[span->size_class];
	if (!(span->flags & SPAN_SAMPLED_FLAG))
		return span_bytes;

	const uint64_t requested = word_cache_word(&heap->records, span->free_list);

	for (unsigned i = 1; requested && i < state->class_count; i++)
		if (state->classes.block_bytes[i] >= requested)
			return MIN(state->classes.block_bytes[i], span_bytes);
	return span_bytes;
}

/* Returns the span's number of pages, or 0 if no span starts at the page. */
static uint64_t note_span(struct tcmalloc_heap *heap, uint64_t record, uint64_t page)
{
	const struct tcmalloc_state *state = &heap->state;
	const struct span span = tcmalloc_read_span(&heap->records, record);
	const uint64_t start = page << state->page_shift;
	const uint64_t bytes = span.page_count << state->page_shift;

	if (span.first_page != page || !span.page_count ||
	    span.page_count >= ADDRESS_LIMIT >> state->page_shift ||
	    !smaps_cover(&heap->records.memory->smaps, start, bytes) ||
	    span.size_class >= state->class_count ||
	    (span.size_class &&
	     (span.page_count != state->classes.page_counts[span.size_class] ||
	      bytes / state->classes.block_bytes[span.size_class] > MAX_SPAN_BLOCKS)))
		return 0;
	ranges_add(heap->listing->heap, start, bytes);
	heap->span_bytes += bytes;
	if (!(span.flags & SPAN_FREE_FLAGS)) {
		const struct used_span used = {
			record, { start, start + bytes }, block_bytes(heap, &span), span.size_class
		};

		g_array_append_val(heap->spans, used);
	}
	return span.page_count;
}

void tcmalloc_find_spans(struct tcmalloc_heap *heap)
{
	const struct tcmalloc_state *state = &heap->state;
	const uint64_t leaf_bytes = WORD_BYTES << state->leaf_bits;
	struct process_memory *memory = heap->records.memory;
	struct word_scan root = { .left = state->page_map };
	g_autoptr(GArray) span_records = ranges_new();
	uint64_t next_page = 0, all_leaf_bytes = 0;

	while (word_scan_next(memory, &root)) {
		const uint64_t first_page = (root.address - state->page_map.start) / WORD_BYTES
					    << state->leaf_bits;
		struct word_scan leaf = { .left = { root.word, root.word + leaf_bytes } };

		/* Leaves are resident as a whole, which bounds their number. */
		all_leaf_bytes += leaf_bytes;
		if (all_leaf_bytes > memory->smaps.total.rss_bytes + memory->status.swap_bytes ||
		    root.word % WORD_BYTES || !smaps_cover(&memory->smaps, root.word, leaf_bytes)) {
			heap->listing->is_exact = false;
			continue;
		}
		ranges_add(heap->listing->records, root.word, leaf_bytes);
		while (word_scan_next(memory, &leaf)) {
			const uint64_t page = first_page + (leaf.address - root.word) / WORD_BYTES;

			/* The entries inside a span may be stale. */
			if (page < next_page)
				continue;
			next_page = page + note_span(heap, leaf.word, page);
			if (next_page > page)
				ranges_add(span_records, leaf.word, sizeof(struct span));
			else
				ranges_add(heap->listing->unparsed, page << state->page_shift,
					   UINT64_C(1) << state->page_shift);
		}
	}
	add_span_records(heap->listing->records, span_records);
	ranges_merge(heap->listing->heap);
}

/* Fails unless the span's free list has just the blocks that the span's count leaves. */
static bool mark_free(struct tcmalloc_heap *heap, const struct used_span *used,
		      const struct span *span, uint32_t count, bool *is_free)
{
	const uint32_t size = used->block_bytes;
	uint32_t free_count = 0;

	memset(is_free, 0, count);
	for (uint64_t block = span->free_list; block;
	     block = word_cache_word(&heap->links, block), free_count++) {
		const uint64_t offset = block - used->range.start;

		if (offset >= (uint64_t)count * size || (uint32_t)offset % size ||
		    is_free[(uint32_t)offset / size])
			return false;
		is_free[(uint32_t)offset / size] = true;
	}
	return free_count + span->used_count == count;
}

bool tcmalloc_add_blocks(struct tcmalloc_heap *heap, const struct used_span *used)
{
	const uint64_t size = used->block_bytes;
	const uint64_t count = used->size_class ? (used->range.end - used->range.start) / size : 1;
	bool is_free[MAX_SPAN_BLOCKS];
	bool is_read = false;

	for (int attempt = 0; attempt < MAX_ATTEMPTS && !is_read; attempt++) {
		if (attempt) {
			word_cache_forget(&heap->records, used->record);
			word_cache_reset(&heap->links, false);
		}

		const struct span span = tcmalloc_read_span(&heap->records, used->record);

		if (span.first_page << heap->state.page_shift != used->range.start ||
		    span.size_class != used->size_class || span.flags & SPAN_FREE_FLAGS ||
		    (span.size_class && !span.used_count)) {
			heap->listing->is_exact = false;
			return true;
		}
		is_free[0] = false;
		is_read = !span.size_class || mark_free(heap, used, &span, count, is_free);
	}
	for (uint64_t i = 0; i < count; i++)
		if (!is_read || !is_free[i])
			block_set_add(heap->listing->blocks, used->range.start + i * size, size);
	if (!used->size_class)
		heap_listing_add_handle(heap->listing, used->record, sizeof(struct span),
					used->range.start);
	return is_read;
}

/* A free block starts with a link: 0, or the address of another block in the heap. */
void tcmalloc_doubt_blocks(struct tcmalloc_heap *heap, const struct used_span *used)
{
	struct heap_listing *listing = heap->listing;
	const uint64_t size = used->block_bytes;

	for (uint64_t block = used->range.start; block + size <= used->range.end; block += size) {
		if (!block_set_size_at(listing->blocks, block))
			continue;

		const uint64_t link = word_cache_word(&heap->links, block);

		if (!link || (link % WORD_BYTES == 0 && ranges_contain(listing->heap, link)))
			ranges_add(listing->doubtful, block, size);
	}
}
