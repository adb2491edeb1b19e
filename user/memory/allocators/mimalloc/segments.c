/*
 * mimalloc 2 keeps its pages in aligned segments. A segment's header ends in an array with one
 * mi_page_t for each slice, and the spans in that array must tile the segment.
 */
#include "base/each.h"
#include "memory/allocators/mimalloc/page.h"
#include "memory/allocators/word_search.h"

#define SEGMENT_BYTES (32 * MIB)
#define MAX_SLICE_ENTRIES 1024
#define MAX_SEGMENT_FIELDS 128
#define MAX_INFO_SLICES 4
/* A 32-bit block size of this much means "the whole span". */
#define HUGE_BLOCK_BYTES (2 * GIB)
/* mi_heap_t has its thread's id within this many words. */
#define HEAP_WORDS 384
#define MAX_DELAYED_BLOCKS (1 << 20)
#define ATTEMPTS 8

struct slice_layout {
	struct page_layout page;
	uint8_t size;
	uint8_t heap;
	bool has_start; /* and a 64-bit block size */
};

static const struct slice_layout slice_layouts[] = {
	/* Up to 2.1.2 */
	{ { { 16, 32, 40 }, .used = 24, .capacity = 10, .block_size = 28, .start = 0 },
	  80,
	  48,
	  false },
	{ { { 16, 24, 56 }, .used = 32, .capacity = 10, .block_size = 40, .start = 48 },
	  96,
	  64,
	  true },
};

/* The fields of mi_segment_t that come just before the array. */
struct segment_tail {
	uint64_t slices;
	uint64_t info_slices;
	uint32_t kind;
	uint64_t slice_entries;
	uint64_t thread_id;
};

struct segment {
	uint64_t address;
	uint64_t used_pages;
	uint64_t array_address;
	struct segment_tail tail;
	const struct slice_layout *layout;
	bool is_tiled;
	uint8_t array[(MAX_SLICE_ENTRIES + 2) * PAGE_HEADER_BYTES];
};

/* Where a page's blocks start, in the versions that do not record it. */
enum start_rule {
	START_AT_SLICE,
	START_2_0_6,
	START_2_0_9,
	START_2_1,
	START_RULE_COUNT
};

struct segment_search {
	struct mimalloc_reading *reading;
	struct segment *segment;
	GHashTable *heaps; /* from the address of each mi_heap_t to whether its list was read */
	GArray *delayed_blocks;
	uint64_t rule_votes[START_RULE_COUNT];
	bool has_pages;
};

static uint64_t start_offset(enum start_rule rule, uint64_t block_bytes)
{
	if (rule == START_2_1)
		return block_bytes <= 64 ? 3 * block_bytes : block_bytes <= 512 ? block_bytes : 0;
	if (rule == START_AT_SLICE || block_bytes > KIB)
		return 0;
	return rule == START_2_0_6 ? 128 : 384;
}

static uint64_t slice_count(const uint8_t *slice)
{
	return HEADER_U32(slice, 0);
}

/* 0 for a free span. */
static uint64_t block_bytes_of(const struct slice_layout *layout, const uint8_t *slice)
{
	if (layout->has_start)
		return HEADER_U64(slice, layout->page.block_size);

	const uint64_t bytes = HEADER_U32(slice, layout->page.block_size);

	return bytes < HUGE_BLOCK_BYTES ? bytes : slice_count(slice) * SLICE_BYTES;
}

/* The first span holds the header itself. */
static const struct slice_layout *layout_after(const struct segment_tail *tail, const void *first)
{
	if (!tail->info_slices || tail->info_slices > MAX_INFO_SLICES || tail->kind > 1 ||
	    tail->slices <= tail->info_slices || tail->slices > UINT32_MAX ||
	    tail->slice_entries > MIN(tail->slices, MAX_SLICE_ENTRIES) ||
	    tail->slice_entries <= tail->info_slices || HEADER_U64(first, 0) != tail->info_slices)
		return NULL;
	for (size_t i = 0; i < G_N_ELEMENTS(slice_layouts); i++) {
		if (block_bytes_of(&slice_layouts[i], first) == tail->info_slices * SLICE_BYTES)
			return &slice_layouts[i];
	}
	return NULL;
}

static bool read_segment(struct process_memory *memory, uint64_t address, struct segment *segment)
{
	uint64_t words[MAX_SEGMENT_FIELDS + PAGE_HEADER_BYTES];
	const size_t tail_words = sizeof(segment->tail) / sizeof(*words);
	size_t at = 4;

	if (!process_memory_read(memory, address, words, sizeof(words)))
		return false;
	for (; at < MAX_SEGMENT_FIELDS; at++) {
		memcpy(&segment->tail, words + at, sizeof(segment->tail));
		segment->layout = layout_after(&segment->tail, words + at + tail_words);
		if (segment->layout)
			break;
	}
	if (!segment->layout)
		return false;
	/* `used` and a random cookie come before the tail. Later versions add two links there. */
	segment->used_pages = words[at - (words[at - 1] % SEGMENT_BYTES ? 2 : 4)];
	segment->address = address;
	segment->array_address = address + (at + tail_words) * sizeof(*words);

	/* Entries that were never written may not be resident. */
	const uint64_t end = segment->array_address +
			     segment->tail.slice_entries * segment->layout->size +
			     PAGE_HEADER_BYTES;

	for (uint64_t from = segment->array_address, to; from < end; from = to) {
		uint8_t *piece = segment->array + (from - segment->array_address);

		to = MIN(end, round_up(from + 1, memory->pages.page_bytes));
		if (!process_memory_read(memory, from, piece, to - from))
			memset(piece, 0, to - from);
	}
	return true;
}

static const uint8_t *slice_at(const struct segment *segment, uint64_t index)
{
	return segment->array + index * segment->layout->size;
}

static bool is_tiled(const struct segment *segment)
{
	uint64_t index = segment->tail.info_slices;
	uint64_t pages = 0;

	while (index < segment->tail.slice_entries && slice_count(slice_at(segment, index))) {
		pages += block_bytes_of(segment->layout, slice_at(segment, index)) != 0;
		index += slice_count(slice_at(segment, index));
	}
	return index == segment->tail.slices && pages == segment->used_pages;
}

/* While a thread joins or splits spans, only the entries of pages in use can be trusted. */
static bool is_trusted(const struct segment *segment, uint64_t index)
{
	const uint8_t *slice = slice_at(segment, index);

	return segment->is_tiled ||
	       (slice_count(slice) && slice_count(slice) <= segment->tail.slices - index &&
		block_bytes_of(segment->layout, slice) &&
		page_reserved_blocks(&segment->layout->page, slice));
}

static uint64_t span_slices(const struct segment *segment, uint64_t index)
{
	return is_trusted(segment, index) ? slice_count(slice_at(segment, index)) : 1;
}

#define FOR_EACH_SPAN(index, segment)                      \
	for (uint64_t index = (segment)->tail.info_slices; \
	     (index) < (segment)->tail.slice_entries; (index) += span_slices(segment, index))

static struct address_range span_range(const struct segment *segment, uint64_t index)
{
	const uint64_t start = segment->address + index * SLICE_BYTES;

	return (struct address_range){ start, start + span_slices(segment, index) * SLICE_BYTES };
}

static struct mimalloc_page page_at(const struct segment *segment, uint64_t index,
				    enum start_rule rule)
{
	const struct slice_layout *layout = segment->layout;
	struct mimalloc_page page = {
		.layout = &layout->page,
		.header_address = segment->array_address + index * layout->size,
		.block_bytes = block_bytes_of(layout, slice_at(segment, index)),
	};

	memcpy(page.header, slice_at(segment, index), sizeof(page.header));
	page.start = layout->has_start ? HEADER_U64(page.header, layout->page.start)
				       : span_range(segment, index).start +
						 start_offset(rule, page.block_bytes);
	return page;
}

/* The rule that the most pages so far agree with, in their capacity and their first free block. */
static enum start_rule elect_rule(struct segment_search *search)
{
	const struct segment *segment = search->segment;
	enum start_rule best = START_AT_SLICE;

	for (enum start_rule rule = 0; !segment->layout->has_start && rule < START_RULE_COUNT;
	     rule++) {
		FOR_EACH_SPAN(index, segment) {
			const struct mimalloc_page page = page_at(segment, index, rule);
			const uint64_t block = HEADER_U64(page.header, page.layout->lists[0]);

			search->rule_votes[rule] +=
				mimalloc_page_fits(&page, span_range(segment, index)) &&
				(!block || (block >= page.start &&
					    (block - page.start) % page.block_bytes == 0));
		}
		if (search->rule_votes[rule] > search->rule_votes[best])
			best = rule;
	}
	return best;
}

/*
 * When another thread frees a block of a full page, the block goes to a list of the page's heap.
 * That list's head comes just before the id of the heap's thread.
 */
static bool read_delayed_blocks(struct segment_search *search, uint64_t heap)
{
	struct process_memory *memory = search->reading->memory;
	GArray *blocks = search->delayed_blocks;
	const size_t earlier = blocks->len;
	uint64_t head = heap;

	while (process_memory_word(memory, head + WORD_BYTES) != search->segment->tail.thread_id) {
		head += WORD_BYTES;
		if (head == heap + HEAP_WORDS * WORD_BYTES)
			return false;
	}
	for (int i = 0; i < ATTEMPTS; i++) {
		const uint64_t first = process_memory_word(memory, head);
		uint64_t block = first;

		for (uint64_t cycle_mark = 0; block && blocks->len < MAX_DELAYED_BLOCKS;) {
			const size_t count = blocks->len - earlier;

			if (block == cycle_mark)
				break;
			if (!(count & (count + 1)))
				cycle_mark = block;
			g_array_append_val(blocks, block);
			block = process_memory_word(memory, block);
		}
		if (!block && process_memory_word(memory, head) == first)
			return !first || !memory->met_swap;
		g_array_set_size(blocks, earlier);
	}
	return false;
}

static gpointer heap_of(const struct segment *segment, uint64_t index)
{
	return GSIZE_TO_POINTER(HEADER_U64(slice_at(segment, index), segment->layout->heap));
}

static bool meet_new_heaps(struct segment_search *search)
{
	const struct segment *segment = search->segment;
	bool has_met = false;

	FOR_EACH_SPAN(index, segment) {
		gpointer heap = heap_of(segment, index);

		if (!heap || !segment->tail.thread_id || !is_trusted(segment, index) ||
		    !block_bytes_of(segment->layout, slice_at(segment, index)) ||
		    g_hash_table_contains(search->heaps, heap))
			continue;
		g_hash_table_insert(search->heaps, heap,
				    GINT_TO_POINTER(read_delayed_blocks(search, (uintptr_t)heap)));
		has_met = true;
	}
	return has_met;
}

/* Returns where the last page ends. */
static uint64_t list_pages(struct segment_search *search)
{
	const struct segment *segment = search->segment;
	struct heap_listing *listing = search->reading->listing;
	const enum start_rule rule = elect_rule(search);
	uint64_t end = 0;

	FOR_EACH_SPAN(index, segment) {
		struct mimalloc_page page = page_at(segment, index, rule);
		const struct address_range span = span_range(segment, index);
		gpointer heap = heap_of(segment, index);

		if (!is_trusted(segment, index) ||
		    (page.block_bytes && !mimalloc_page_fits(&page, span))) {
			g_array_append_val(listing->unparsed, span);
			continue;
		}
		g_array_append_val(listing->heap, span);
		if (!page.block_bytes)
			continue;
		if (heap && !g_hash_table_lookup(search->heaps, heap))
			g_array_append_val(listing->doubtful, span);
		mimalloc_page_list(search->reading, &page);
		search->has_pages = true;
		end = span.end;
	}
	return end;
}

/* Returns how far the memory is in use. A segment without pages may lie over newer ones. */
static uint64_t list_segment(struct segment_search *search, uint64_t address)
{
	struct heap_listing *listing = search->reading->listing;
	struct segment *segment = search->segment;
	int attempts = 0;

	/* A block moves from a heap's list to its page's, so the heap's must be read first. */
	do {
		if (!read_segment(search->reading->memory, address, segment))
			return 0;
		segment->is_tiled = is_tiled(segment);
	} while (segment->used_pages && (meet_new_heaps(search) || !segment->is_tiled) &&
		 ++attempts < ATTEMPTS);

	if (!segment->used_pages) {
		ranges_add(listing->heap, address,
			   MIN(segment->tail.slices * SLICE_BYTES, SEGMENT_BYTES));
		return 0;
	}
	ranges_add(listing->records, address, segment->tail.info_slices * SLICE_BYTES);
	return list_pages(search);
}

/* Segments may come from an arena, whose free parts have no header. */
static void try_arena(void *context, uint64_t address, const uint64_t *words)
{
	const struct segment_search *search = context;
	struct heap_listing *listing = search->reading->listing;
	const uint64_t start = words[0], blocks = words[1], bitmap_words = words[2];

	(void)address;
	if (!start || start % SEGMENT_BYTES || !blocks || blocks > UINT16_MAX ||
	    bitmap_words != round_up(blocks, 64) / 64)
		return;

	const uint64_t end = start + blocks * SEGMENT_BYTES;
	const struct address_range *header = ranges_from(listing->records, start);

	if (!header || header->start >= end)
		return;
	for (uint64_t block = start; block < end; block += SEGMENT_BYTES) {
		const struct address_range *unparsed = ranges_from(listing->unparsed, block);
		const struct area *area = smaps_find(&search->reading->memory->smaps, block);

		if (area && !area->usage.swap_bytes && !ranges_contain(listing->records, block) &&
		    (!unparsed || unparsed->start >= block + SEGMENT_BYTES))
			ranges_add(listing->heap, block, SEGMENT_BYTES);
	}
}

bool mimalloc_list_segments(struct mimalloc_reading *reading)
{
	struct heap_listing *listing = reading->listing;
	g_autofree struct segment *segment = g_new(struct segment, 1);
	g_autoptr(GHashTable) heaps = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) delayed_blocks = g_array_new(false, false, sizeof(uint64_t));
	struct segment_search search = { reading, segment, heaps, delayed_blocks, { 0 }, false };

	for (uint64_t address = 1;
	     (address = mimalloc_next_place(reading->memory, address, SEGMENT_BYTES));) {
		const uint64_t end = list_segment(&search, address);

		address = MAX(end, address + 1);
	}
	if (!search.has_pages) {
		heap_listing_clear(listing);
		heap_listing_init(listing);
		return false;
	}
	FOR_EACH(const uint64_t, block, delayed_blocks)
		block_set_remove(listing->blocks, *block);
	ranges_merge(listing->records);
	ranges_merge(listing->unparsed);
	word_search_statics(reading->memory, try_arena, &search);
	return true;
}
