#include "memory/allocators/listing.h"

void heap_listing_init(struct heap_listing *listing)
{
	*listing = (struct heap_listing){ .blocks = block_set_new(),
					  .heap = ranges_new(),
					  .records = ranges_new(),
					  .unparsed = ranges_new(),
					  .doubtful = ranges_new(),
					  .handles = g_array_new(false, false,
								 sizeof(struct block_handle)),
					  .is_exact = true };
}

void heap_listing_clear(struct heap_listing *listing)
{
	g_clear_pointer(&listing->blocks, block_set_free);
	g_clear_pointer(&listing->heap, g_array_unref);
	g_clear_pointer(&listing->records, g_array_unref);
	g_clear_pointer(&listing->unparsed, g_array_unref);
	g_clear_pointer(&listing->doubtful, g_array_unref);
	g_clear_pointer(&listing->handles, g_array_unref);
}

void heap_listing_add_handle(struct heap_listing *listing, uint64_t record, uint64_t record_bytes,
			     uint64_t block)
{
	const uint64_t size = block_set_size_at(listing->blocks, block);
	const struct block_handle handle = { { record, record + record_bytes },
					     { block, block + size } };

	if (size)
		g_array_append_val(listing->handles, handle);
}

void heap_listing_set_mallinfo(struct heap_listing *listing, uint64_t heap_bytes)
{
	const uint64_t used_bytes = listing->blocks->bytes;

	listing->mallinfo = (struct mallinfo_figures){
		.arena = figure_of(heap_bytes),
		.uordblks = figure_of(used_bytes),
		.fordblks = figure_of(heap_bytes - MIN(used_bytes, heap_bytes)),
		.hblkhd = figure_of(0),
	};
}

void heap_listing_finish(struct heap_listing *listing)
{
	block_set_seal(listing->blocks);
	ranges_merge(listing->heap);
	ranges_merge(listing->records);
	ranges_merge(listing->unparsed);
	ranges_merge(listing->doubtful);
	listing->is_exact &= !listing->unparsed->len && !listing->doubtful->len;
}

static void claim_heap_page(const struct heap_listing *listing, const struct page_walk *walk)
{
	const uint64_t page_bytes = walk->table->page_bytes;
	const uint64_t used_bytes = block_set_bytes_in(
		listing->blocks,
		(struct address_range){ walk->address, walk->address + page_bytes });

	walk->page->use = used_bytes ? USE_HEAP : USE_HEAP_SPARE;
	walk->page->free_bytes = page_bytes - used_bytes;
}

/* Records count as in use, on the pages that they fill. */
static void claim_records(struct page_table *pages, struct address_range records)
{
	const struct address_range filled = { round_up(records.start, pages->page_bytes),
					      round_down(records.end, pages->page_bytes) };

	FOR_EACH_PAGE(walk, pages, filled)
		*walk.page = (struct resident_page){ .use = USE_HEAP };
}

enum heap_obstacle heap_listing_measure(const struct heap_listing *listing,
					struct process_memory *memory,
					struct memory_reading *reading)
{
	uint64_t unparsed_bytes = 0;

	FOR_EACH(const struct address_range, range, listing->unparsed)
		FOR_EACH_PAGE(walk, &memory->pages, *range)
			unparsed_bytes += memory->pages.page_bytes;
	if (process_memory_is_too_doubtful(memory, unparsed_bytes))
		return memory->met_swap ? HEAP_OBSTACLE_SWAPPED : HEAP_OBSTACLE_UNSTEADY;
	FOR_EACH(const struct address_range, range, listing->heap)
		FOR_EACH_PAGE(walk, &memory->pages, *range)
			claim_heap_page(listing, &walk);
	FOR_EACH(const struct address_range, range, listing->records)
		claim_records(&memory->pages, *range);
	reading->mallinfo = listing->mallinfo;
	reading->exact &= listing->is_exact;
	return HEAP_OBSTACLE_NONE;
}
