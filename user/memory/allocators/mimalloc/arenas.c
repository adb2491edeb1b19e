/*
 * mimalloc 3 takes its pages from arenas, or the largest from the system. A page's header is in
 * its first slice or in a table, and says which slices the page has, so a header proves itself.
 * Every slice that an arena's bitmap has as taken must then belong to something that was found.
 */
#include "base/each.h"
#include "memory/allocators/mimalloc/page.h"
#include "memory/allocators/word_search.h"

/* In 3.6, each such part of the heap starts with a table that has an entry for each slice. */
#define TABLE_SPAN_BYTES (256 * MIB)
#define TABLE_BYTES (TABLE_SPAN_BYTES / SLICE_BYTES * PAGE_HEADER_BYTES)
#define MAX_ARENA_SLICES (UINT64_C(1) << 20)
#define SLICES_PER_CHUNK 512
#define MAX_MEMORY_KIND 8
/* The owner of the pages that hold mimalloc's records of threads. */
#define DETACHED_THREAD 8
#define THREAD_FLAGS UINT64_C(3)

enum start_form {
	START_ADDRESS,
	START_WORD_OFFSET,
	START_BYTE_OFFSET
};

struct header_layout {
	struct page_layout page;
	enum start_form start_form;
	uint8_t memory_id;
	uint8_t thread_id;
	uint8_t thread_heap;
};

static const struct header_layout header_layouts[] = {
	/* Up to 3.3, then 3.4, then 3.6 */
	{ { { 8, 24, 32 }, .used = 16, .capacity = 18, .block_size = 40, .start = 48 },
	  START_ADDRESS,
	  96,
	  0,
	  64 },
	{ { { 8, 24, 32 }, .used = 16, .capacity = 18, .block_size = 40, .start = 48 },
	  START_WORD_OFFSET,
	  88,
	  0,
	  56 },
	{ { { 16, 24, 64 }, .used = 40, .capacity = 56, .block_size = 32, .start = 48 },
	  START_BYTE_OFFSET,
	  104,
	  8,
	  72 },
};

struct arena {
	uint64_t start;
	uint64_t slices;
	uint64_t info_slices;
	uint64_t bitmap_address;
	uint8_t *free_slices; /* a bitmap */
};

struct found_page {
	struct mimalloc_page page;
	struct address_range slices;
	uint64_t thread_heap;
	bool is_detached;
};

struct arena_search {
	struct mimalloc_reading *reading;
	GArray *arenas;
	GArray *pages;
	uint64_t used_end; /* of the last page with blocks that was found */
};

/* Memory from the system is named by its address and size, which cover the record that says so. */
static bool is_system_memory(const uint64_t *memory_id, uint64_t address)
{
	return memory_id[0] && memory_id[1] < ADDRESS_LIMIT && memory_id[1] % (4 * KIB) == 0 &&
	       address - memory_id[0] < memory_id[1];
}

/* Memory from an arena is named by the arena, the first slice and the number of slices. */
static struct address_range arena_slices(const uint64_t *memory_id, uint64_t arena_alignment)
{
	const uint64_t start = round_down(memory_id[0], arena_alignment) +
			       (memory_id[1] & UINT32_MAX) * SLICE_BYTES;

	return (struct address_range){ start, start + (memory_id[1] >> 32) * SLICE_BYTES };
}

static bool is_memory_id(const uint64_t *memory_id)
{
	return memory_id[0] && memory_id[0] < ADDRESS_LIMIT && memory_id[0] % (4 * KIB) == 0 &&
	       (uint32_t)memory_id[2] - 1 < MAX_MEMORY_KIND;
}

static uint64_t blocks_start(const struct header_layout *layout, uint64_t address,
			     const void *header)
{
	if (layout->start_form == START_WORD_OFFSET)
		return address + HEADER_U32(header, layout->page.start) * WORD_BYTES;
	return HEADER_U64(header, layout->page.start) +
	       (layout->start_form == START_BYTE_OFFSET ? address : 0);
}

static bool parse_page(const struct header_layout *layout, uint64_t address, const uint64_t *words,
		       struct found_page *found)
{
	const uint64_t *memory_id = words + layout->memory_id / sizeof(*words);
	struct mimalloc_page *page = &found->page;

	if (!is_memory_id(memory_id))
		return false;
	*page = (struct mimalloc_page){ .layout = &layout->page,
					.header_address = address,
					.start = blocks_start(layout, address, words),
					.block_bytes = HEADER_U64(words, layout->page.block_size) };
	memcpy(page->header, words, sizeof(page->header));
	found->thread_heap = HEADER_U64(words, layout->thread_heap);
	found->is_detached =
		(HEADER_U64(words, layout->thread_id) & ~THREAD_FLAGS) == DETACHED_THREAD;
	found->slices =
		arena_slices(memory_id, layout->start_form == START_BYTE_OFFSET ? TABLE_SPAN_BYTES
										: SLICE_BYTES);
	if (page->start - found->slices.start <= SLICE_BYTES &&
	    mimalloc_page_fits(page, found->slices))
		return true;
	if (!is_system_memory(memory_id, address) || !is_system_memory(memory_id, page->start) ||
	    page->block_bytes >= ADDRESS_LIMIT)
		return false;

	const uint64_t end =
		page->start + page_reserved_blocks(page->layout, words) * page->block_bytes;

	found->slices = (struct address_range){ round_down(page->start, SLICE_BYTES),
						MIN(round_up(end, SLICE_BYTES),
						    memory_id[0] + memory_id[1]) };
	return mimalloc_page_fits(
		page, (struct address_range){ page->start, MIN(end, found->slices.end) });
}

static bool has_blocks(const struct found_page *found)
{
	return HEADER_U16(found->page.header, found->page.layout->used);
}

static void try_page(void *context, uint64_t address, const uint64_t *words)
{
	struct arena_search *search = context;
	struct found_page found;

	for (size_t i = 0; i < G_N_ELEMENTS(header_layouts); i++) {
		if (!parse_page(&header_layouts[i], address, words, &found))
			continue;
		g_array_append_val(search->pages, found);
		if (has_blocks(&found) && found.slices.start == address)
			search->used_end = found.slices.end;
		return;
	}
}

static void search_table(struct arena_search *search, uint64_t address, uint64_t size)
{
	word_search(search->reading->memory, (struct address_range){ address, address + size },
		    try_page, search);
}

/* A slice that is free now, or was at an earlier call, counts as free. */
static void read_free_slices(struct process_memory *memory, struct arena *arena)
{
	const size_t size = round_up(arena->slices, SLICES_PER_CHUNK) / CHAR_BIT;
	g_autofree uint8_t *bitmap = g_malloc(size);

	arena->free_slices = arena->free_slices ?: g_malloc0(size);
	if (!process_memory_read(memory, arena->bitmap_address, bitmap, size))
		return;
	for (size_t i = 0; i < size; i++)
		arena->free_slices[i] |= bitmap[i];
}

/* mi_arena_t has two counts of slices, and later on pointers to the bitmaps that follow it. */
static void try_arena(struct arena_search *search, uint64_t address, const uint64_t *words)
{
	struct arena arena = { .start = address };
	size_t at = 4;

	if (!is_memory_id(words) || !is_system_memory(words, address))
		return;
	/* A table of headers may come first. */
	if (address % TABLE_SPAN_BYTES == TABLE_BYTES && words[5] == address - TABLE_BYTES)
		arena.start = words[5];
	while (at < 8 &&
	       !(words[at] <= MIN(words[1] / SLICE_BYTES, MAX_ARENA_SLICES) &&
		 words[at] >= SLICES_PER_CHUNK && words[at + 1] && words[at + 1] < words[at]))
		at++;
	if (at == 8)
		return;
	arena.slices = words[at];
	arena.info_slices = words[at + 1];

	const uint64_t info_end = arena.start + arena.info_slices * SLICE_BYTES;
	const uint64_t bitmap_bytes = round_up(arena.slices, SLICES_PER_CHUNK) / CHAR_BIT;

	for (; !arena.bitmap_address && at + 1 < SEARCH_WINDOW_WORDS; at++) {
		/* The first bitmap's bits end where the second bitmap starts. */
		if (address < words[at] && words[at] < info_end &&
		    words[at] + bitmap_bytes < words[at + 1] && words[at + 1] < info_end)
			arena.bitmap_address = words[at + 1] - bitmap_bytes;
	}
	if (!arena.bitmap_address)
		return;
	read_free_slices(search->reading->memory, &arena);
	g_array_append_val(search->arenas, arena);
	ranges_add(search->reading->listing->records, arena.start, info_end - arena.start);
	search_table(search, address, info_end - address);
	search->used_end = info_end;
}

/* Before 3.6, the records of threads have slices of their own, which start with a link. */
static void try_record_slice(struct arena_search *search, uint64_t address, const uint64_t *words)
{
	const struct address_range slices = arena_slices(words + 1, SLICE_BYTES);

	if (is_memory_id(words + 1) && slices.start == address &&
	    slices.end == address + SLICE_BYTES)
		ranges_add(search->reading->listing->records, address, SLICE_BYTES);
}

static void search_slice(struct arena_search *search, uint64_t address)
{
	uint64_t words[SEARCH_WINDOW_WORDS];

	if (!process_memory_read(search->reading->memory, address, words, sizeof(words)))
		return;
	try_page(search, address, words);
	try_arena(search, address, words);
	try_record_slice(search, address, words);
}

static void search_aligned_tables(struct arena_search *search)
{
	const struct page_table *pages = &search->reading->memory->pages;
	const struct page_run *run;

	for (uint64_t table = 0; (run = page_table_run_from(pages, table));
	     table += TABLE_SPAN_BYTES) {
		table = MAX(table, round_down(run->range.start, TABLE_SPAN_BYTES));
		search_table(search, table, TABLE_BYTES);
	}
}

/* A free page's header stays behind, so pages with blocks come first. */
static int compare_pages(const void *a, const void *b)
{
	const struct found_page *first = a, *second = b;

	if (has_blocks(first) != has_blocks(second))
		return has_blocks(first) ? -1 : 1;
	return (first->slices.start > second->slices.start) -
	       (first->slices.start < second->slices.start);
}

static bool is_free_slice(const struct arena *arena, uint64_t slice)
{
	return arena->free_slices[slice / CHAR_BIT] >> slice % CHAR_BIT & 1;
}

static bool is_in_free_slice(const struct arena_search *search, uint64_t address)
{
	FOR_EACH(const struct arena, arena, search->arenas) {
		const uint64_t slice = (address - arena->start) / SLICE_BYTES;

		if (slice < arena->slices)
			return is_free_slice(arena, slice);
	}
	return false;
}

static void list_pages(struct arena_search *search)
{
	struct heap_listing *listing = search->reading->listing;
	uint64_t record_heap = 0;
	struct address_range last = { 0 };

	FOR_EACH(const struct found_page, found, search->pages)
		record_heap = found->is_detached ? found->thread_heap : record_heap;
	g_array_sort(search->pages, compare_pages);
	FOR_EACH(struct found_page, found, search->pages) {
		const uint64_t header = found->page.header_address;

		if ((last.start <= found->slices.start && found->slices.start < last.end) ||
		    (!has_blocks(found) && is_in_free_slice(search, found->slices.start)))
			continue;
		last = found->slices;
		if (header < found->slices.start)
			ranges_add(listing->records, header, PAGE_HEADER_BYTES);
		if (record_heap && found->thread_heap == record_heap && has_blocks(found)) {
			g_array_append_val(listing->records, found->slices);
			continue;
		}
		g_array_append_val(listing->heap, found->slices);
		mimalloc_page_list(search->reading, &found->page);
	}
}

static void list_other_slices(struct heap_listing *listing, const struct arena *arena,
			      GArray *found)
{
	const bool has_tables = arena->bitmap_address - arena->start >= TABLE_BYTES &&
				arena->start % TABLE_SPAN_BYTES == 0;

	for (uint64_t slice = arena->info_slices; slice < arena->slices; slice++) {
		const uint64_t address = arena->start + slice * SLICE_BYTES;

		if (ranges_contain(found, address))
			continue;
		if (is_free_slice(arena, slice))
			ranges_add(listing->heap, address, SLICE_BYTES);
		else if (has_tables && address % TABLE_SPAN_BYTES < TABLE_BYTES)
			ranges_add(listing->records, address, SLICE_BYTES);
		else
			ranges_add(listing->unparsed, address, SLICE_BYTES);
	}
}

static void clear_arena(void *arena)
{
	g_free(((struct arena *)arena)->free_slices);
}

bool mimalloc_list_arenas(struct mimalloc_reading *reading)
{
	struct heap_listing *listing = reading->listing;
	g_autoptr(GArray) arenas = g_array_new(false, false, sizeof(struct arena));
	g_autoptr(GArray) pages = g_array_new(false, false, sizeof(struct found_page));
	g_autoptr(GArray) found = ranges_new();
	struct arena_search search = { reading, arenas, pages, 0 };

	g_array_set_clear_func(arenas, clear_arena);
	for (uint64_t address = 1;
	     (address = mimalloc_next_place(reading->memory, address, SLICE_BYTES));
	     address = MAX(address + 1, search.used_end))
		search_slice(&search, address);
	search_aligned_tables(&search);
	if (!pages->len)
		return false;
	FOR_EACH(struct arena, arena, arenas)
		read_free_slices(reading->memory, arena);
	list_pages(&search);
	g_array_append_vals(found, listing->heap->data, listing->heap->len);
	g_array_append_vals(found, listing->records->data, listing->records->len);
	ranges_merge(found);
	FOR_EACH(const struct arena, arena, arenas)
		list_other_slices(listing, arena, found);
	return true;
}
