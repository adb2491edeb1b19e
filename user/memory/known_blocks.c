#include "memory/known_blocks.h"

#include "memory/allocators/glibc/state.h"

static bool is_named_heap(const struct memory_request *request, const char *name)
{
	/* gperftools moves the break, and Google's tcmalloc does not; the blocks will tell. */
	if (request->allocator == ALLOCATOR_TCMALLOC && request->has_all_blocks &&
	    !request->allocator_ranges)
		return g_str_equal(name, "[heap]");
	return g_str_equal(name, "[anon:libc_malloc]") || g_str_has_prefix(name, "[anon:scudo:") ||
	       g_str_has_prefix(name, "[anon:GWP-ASan");
}

bool claim_allocator_mappings(struct process_memory *memory)
{
	const GArray *ranges = memory->request.allocator_ranges;
	bool is_known = ranges && ranges->len;

	for (guint i = 0; ranges && i < ranges->len; i++)
		page_table_claim(&memory->pages, g_array_index(ranges, struct address_range, i),
				 USE_HEAP);
	for (size_t i = 0; i < memory->smaps.count; i++) {
		const struct mapping *mapping = &memory->smaps.areas[i].mapping;

		if (!is_named_heap(&memory->request, mapping->name))
			continue;
		page_table_claim(&memory->pages,
				 (struct address_range){ mapping->start, mapping->end }, USE_HEAP);
		is_known = true;
	}
	return is_known;
}

/* slack is how much longer than its range the block may really be. */
static void note_block(struct page_table *pages, struct address_range range, uint32_t site,
		       uint32_t slack)
{
	FOR_EACH_PAGE(walk, pages, range) {
		struct resident_page *page = walk.page;
		const uint64_t overlap = MIN(range.end, walk.address + pages->page_bytes) -
					 MAX(range.start, walk.address);

		if (!page->block_bytes)
			page->site = site;
		page->has_several_sites |= page->site != site;
		page->block_bytes = MIN(page->block_bytes + overlap + slack, pages->page_bytes);
	}
}

uint64_t claim_blocks(struct process_memory *memory)
{
	struct page_table *pages = &memory->pages;
	uint64_t stray_bytes = 0;

	FOR_EACH(const struct known_block, block, memory->request.blocks) {
		const uint64_t start = block->address, size = block->size;

		note_block(pages, (struct address_range){ start, start + MAX(size, 1) },
			   block->site, 0);
	}
	for (struct resident_page *page = pages->pages; page < pages->pages + pages->page_count;
	     page++) {
		if (page->use != USE_HEAP && !page->block_bytes)
			continue;
		stray_bytes += page->use == USE_UNKNOWN ? pages->page_bytes : 0;
		page->use = page->block_bytes ? USE_HEAP : USE_HEAP_SPARE;
		page->free_bytes = pages->page_bytes - page->block_bytes;
	}
	return stray_bytes;
}

void note_known_blocks(struct process_memory *memory)
{
	const bool has_headers = memory->request.allocator == ALLOCATOR_GLIBC;

	FOR_EACH(const struct known_block, block, memory->request.blocks) {
		const uint64_t chunk = (uint64_t)block->address - CHUNK_HEADER_BYTES;
		const uint64_t size = round_up(block->size + sizeof(uint64_t), CHUNK_ALIGNMENT);

		/* A chunk keeps a remainder that is too small to split off, and a size class adds a
		 * quarter. */
		if (!has_headers)
			note_block(&memory->pages,
				   (struct address_range){ block->address,
							   (uint64_t)block->address +
								   MAX(block->size, 1) },
				   block->site, block->size / 4 + CHUNK_ALIGNMENT);
		else
			note_block(
				&memory->pages,
				(struct address_range){ chunk, chunk + MAX(size, MIN_CHUNK_BYTES) },
				block->site, MIN_CHUNK_BYTES - CHUNK_ALIGNMENT);
	}
}

GHashTable *pinned_bytes_by_site(const struct process_memory *memory)
{
	const struct page_table *pages = &memory->pages;
	GHashTable *pinned = g_hash_table_new(NULL, NULL);

	for (const struct resident_page *page = pages->pages;
	     page < pages->pages + pages->page_count; page++) {
		void *site = GUINT_TO_POINTER(page->site);

		/* Bytes that are neither free nor in a known block would hold the page too. */
		if (page->use != USE_HEAP || !page->free_bytes || !page->block_bytes ||
		    page->has_several_sites ||
		    page->block_bytes + page->free_bytes < pages->page_bytes)
			continue;
		g_hash_table_insert(
			pinned, site,
			GSIZE_TO_POINTER(GPOINTER_TO_SIZE(g_hash_table_lookup(pinned, site)) +
					 page->free_bytes));
	}
	return pinned;
}

/* If all blocks are known, a short gap between two of them is the allocator's. */
static void add_heap_around(const struct process_memory *memory, const struct block_set *blocks,
			    GArray *heap)
{
	const uint64_t max_gap = memory->request.has_all_blocks ? memory->pages.page_bytes - 1 : 0;
	uint64_t end = 0;

	FOR_EACH_BLOCK(block, blocks) {
		const uint64_t start = block.range.start - end <= max_gap ? end : block.range.start;

		end = block.range.end;
		ranges_add(heap, start, end - start);
	}
}

void list_known_blocks(const struct process_memory *memory, struct heap_listing *listing,
		       bool is_filled)
{
	const struct memory_request *request = &memory->request;
	AUTO(block_set) *added = NULL;

	if (!is_filled) {
		heap_listing_clear(listing);
		heap_listing_init(listing);
	}
	FOR_EACH(const struct known_block, block, request->blocks) {
		if (ranges_contain(listing->heap, block->address) ||
		    !smaps_find(&memory->smaps, block->address + MAX(block->size, 1) - 1) ||
		    !block_set_add(listing->blocks, block->address, block->size))
			continue;
		added = added ?: block_set_new();
		block_set_add(added, block->address, block->size);
	}
	if (!added)
		return;
	block_set_seal(added);
	add_heap_around(memory, added, listing->heap);
	if (!is_filled && request->has_all_blocks && request->allocator_ranges)
		g_array_append_vals(listing->heap, request->allocator_ranges->data,
				    request->allocator_ranges->len);
	heap_listing_finish(listing);
}
