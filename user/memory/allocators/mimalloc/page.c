#include "memory/allocators/mimalloc/page.h"

#define ATTEMPTS 4
#define LIST_FLAGS UINT64_C(3)
#define THREAD_FREE 2

struct free_blocks {
	uint64_t bits[(UINT16_MAX + 1) / 64];
	uint64_t owned_count; /* in the owner's two lists, which `used` leaves out */
};

static uint64_t used_blocks(const struct mimalloc_page *page)
{
	return HEADER_U16(page->header, page->layout->used);
}

static uint64_t capacity_blocks(const struct mimalloc_page *page)
{
	return HEADER_U16(page->header, page->layout->capacity);
}

bool mimalloc_page_fits(const struct mimalloc_page *page, struct address_range slices)
{
	const uint64_t reserved = page_reserved_blocks(page->layout, page->header);

	if (!page->block_bytes || page->block_bytes % WORD_BYTES || page->start % WORD_BYTES ||
	    page->start < slices.start || page->start >= slices.end ||
	    used_blocks(page) > capacity_blocks(page) || capacity_blocks(page) > reserved)
		return false;

	const uint64_t room = (slices.end - page->start) / page->block_bytes;

	return room && (reserved == room || reserved == 1);
}

/* A block's link is 0 if the system has been given its page back. */
static bool read_link(struct mimalloc_reading *reading, uint64_t block, uint64_t *link)
{
	struct word_pair pair = { 0 };
	const bool is_read =
		word_cache_read(&reading->cache, round_down(block, sizeof(pair)), &pair);

	*link = block % sizeof(pair) ? pair.second : pair.first;
	return is_read || !reading->memory->met_swap;
}

/* A list that leaves the page, or comes to a block for the second time, is broken. */
static bool follow_lists(struct mimalloc_reading *reading, const struct mimalloc_page *page,
			 struct free_blocks *free_blocks)
{
	const uint64_t capacity = capacity_blocks(page);

	word_cache_reset(&reading->cache, false);
	for (size_t i = 0; i < G_N_ELEMENTS(page->layout->lists); i++) {
		uint64_t block = HEADER_U64(page->header, page->layout->lists[i]) & ~LIST_FLAGS;

		while (block) {
			const uint64_t index = (block - page->start) / page->block_bytes;
			const uint64_t bit = UINT64_C(1) << index % 64;

			if (index >= capacity || block != page->start + index * page->block_bytes ||
			    free_blocks->bits[index / 64] & bit ||
			    !read_link(reading, block, &block))
				return false;
			free_blocks->bits[index / 64] |= bit;
			free_blocks->owned_count += i != THREAD_FREE;
		}
	}
	return true;
}

static bool has_same_field(const struct mimalloc_page *page, const uint8_t *header, size_t offset,
			   size_t size)
{
	return memcmp(page->header + offset, header + offset, size) == 0;
}

static bool has_same_lists(const struct mimalloc_page *page, const uint8_t *header)
{
	const struct page_layout *layout = page->layout;

	for (size_t i = 0; i < G_N_ELEMENTS(layout->lists); i++) {
		if (!has_same_field(page, header, layout->lists[i], sizeof(uint64_t)))
			return false;
	}
	return has_same_field(page, header, layout->used, sizeof(uint16_t)) &&
	       has_same_field(page, header, layout->capacity, sizeof(uint16_t));
}

static bool is_same_page(const struct mimalloc_page *page, const uint8_t *header)
{
	const struct page_layout *layout = page->layout;
	const uint64_t reserved = page_reserved_blocks(layout, page->header);

	return has_same_field(page, header, layout->block_size, sizeof(uint32_t)) &&
	       has_same_field(page, header, layout->start, sizeof(uint32_t)) &&
	       page_reserved_blocks(layout, header) == reserved &&
	       HEADER_U16(header, layout->capacity) <= reserved;
}

static bool is_full(const struct mimalloc_page *page)
{
	return used_blocks(page) == capacity_blocks(page) &&
	       HEADER_U64(page->header, page->layout->lists[THREAD_FREE]) <= LIST_FLAGS;
}

enum page_finding {
	PAGE_CERTAIN,
	PAGE_MISCOUNTED,
	PAGE_UNSTEADY,
	PAGE_EMPTY
};

static enum page_finding find_free_blocks(struct mimalloc_reading *reading,
					  struct mimalloc_page *page,
					  struct free_blocks *free_blocks)
{
	uint8_t header[PAGE_HEADER_BYTES];

	memset(free_blocks->bits, 0, round_up(capacity_blocks(page), 64) / CHAR_BIT);
	free_blocks->owned_count = 0;
	if (!used_blocks(page))
		return PAGE_EMPTY;
	if (is_full(page))
		return PAGE_CERTAIN;

	const bool is_whole = follow_lists(reading, page, free_blocks);

	/* A page goes only once all of its blocks are free. */
	if (!process_memory_read(reading->memory, page->header_address, header, sizeof(header)))
		return reading->memory->met_swap ? PAGE_UNSTEADY : PAGE_EMPTY;
	if (!is_same_page(page, header))
		return PAGE_EMPTY;

	const bool is_steady = is_whole && has_same_lists(page, header);

	memcpy(page->header, header, sizeof(header));
	if (!is_steady)
		return PAGE_UNSTEADY;
	return free_blocks->owned_count + used_blocks(page) == capacity_blocks(page)
		       ? PAGE_CERTAIN
		       : PAGE_MISCOUNTED;
}

void mimalloc_page_list(struct mimalloc_reading *reading, struct mimalloc_page *page)
{
	struct heap_listing *listing = reading->listing;
	struct free_blocks free_blocks;
	enum page_finding finding = PAGE_UNSTEADY;

	for (int i = 0; i < ATTEMPTS && finding != PAGE_CERTAIN && finding != PAGE_EMPTY; i++)
		finding = find_free_blocks(reading, page, &free_blocks);

	const uint64_t capacity = capacity_blocks(page);
	const uint64_t bytes = capacity * page->block_bytes;

	reading->capacity_bytes += bytes;
	if (finding == PAGE_EMPTY || !bytes)
		return;
	/* The page is newer than the list of mappings. */
	if (!smaps_find(&reading->memory->smaps, page->start + bytes - 1)) {
		listing->is_exact = false;
		return;
	}
	if (finding != PAGE_CERTAIN)
		ranges_add(listing->doubtful, page->start, bytes);
	for (uint64_t i = 0; i < capacity; i++) {
		if (finding == PAGE_UNSTEADY || !(free_blocks.bits[i / 64] >> i % 64 & 1))
			listing->is_exact &=
				block_set_add(listing->blocks, page->start + i * page->block_bytes,
					      page->block_bytes);
	}
}

uint64_t mimalloc_next_place(const struct process_memory *memory, uint64_t address,
			     uint64_t alignment)
{
	const struct page_run *run;

	while (!memory->has_stopped && (run = page_table_run_from(&memory->pages, address))) {
		address = round_up(MAX(address, run->range.start), alignment);
		if (address < run->range.end)
			return address;
	}
	return 0;
}
