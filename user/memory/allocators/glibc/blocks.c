#include "base/each.h"
#include "memory/allocators/glibc/cached_chunks.h"
#include "memory/allocators/glibc/mmapped_chunks.h"
#include "memory/allocators/glibc/tcache.h"

#define MAX_ATTEMPTS 8
#define MIN_COST_TO_COPY_LINKS 8192
/* No larger chunk is cached by the versions that have plain links. */
#define MAX_SMALL_CHUNK_BYTES 1040

static bool may_be_link(const struct block_lister *lister, uint64_t target)
{
	return !target ||
	       (target % CHUNK_ALIGNMENT == 0 && ranges_contain(lister->arena_ranges, target));
}

static bool may_be_cached(struct block_lister *lister, uint64_t chunk, uint64_t size)
{
	struct word_pair links;

	if (!word_cache_read(&lister->cache, chunk + CHUNK_HEADER_BYTES, &links))
		return false;
	/* With scrambled links, a chunk in a tcache has a key in its second word. */
	if (may_be_link(lister, decode_link(chunk, links.first, LINKS_SCRAMBLED)))
		return links.second || fastbin_of(size) < MAX_FASTBINS;
	return lister->style != LINKS_SCRAMBLED && size <= MAX_SMALL_CHUNK_BYTES &&
	       may_be_link(lister, links.first);
}

void lister_add_chunk(struct block_lister *lister, uint64_t chunk, uint64_t size)
{
	/* A block has the use of the next header's first word. */
	const uint64_t block = chunk + CHUNK_HEADER_BYTES, usable_bytes = size - sizeof(uint64_t);

	block_set_add(lister->listing->blocks, block, usable_bytes);
	if (may_be_cached(lister, chunk, size))
		block_set_add(lister->linked, block, WORD_BYTES);
	if (size >= MIN_TCACHE_CHUNK_BYTES && size <= MAX_TCACHE_CHUNK_BYTES)
		note_possible_tcache(lister, chunk, size);
}

static bool load_patiently(struct arena *arena)
{
	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++)
		if (arena_load(arena))
			return arena->heaps->len || arena_find_pieces(arena);
	return false;
}

/* The searches for mmapped chunks and for thread-local data pass over the pages claimed here. */
static void note_heaps(struct block_lister *lister, const struct arena *arena)
{
	struct page_table *pages = &lister->memory->pages;

	ranges_add(lister->listing->records, arena->address,
		   arena->glibc->head_bytes + sizeof(struct arena_body));
	FOR_EACH(const struct arena_heap, heap, arena->heaps) {
		const struct address_range whole_pages = {
			round_up(heap->first_chunk, pages->page_bytes), heap->accessible_end
		};

		ranges_add(lister->arena_ranges, heap->first_chunk,
			   heap->accessible_end - heap->first_chunk);
		page_table_claim(pages, whole_pages, USE_HEAP);
		if (!lister->style)
			learn_link_style(lister, heap->first_chunk);
		if (!arena_is_main(arena))
			ranges_add(lister->listing->records, heap->range.start,
				   heap->first_chunk - heap->range.start);
	}
}

/* A chunk may have moved from a list that was still to be read to one that had been read. */
static void doubt_linked_blocks(struct block_lister *lister)
{
	FOR_EACH_BLOCK(block, lister->linked) {
		const uint64_t size = block_set_size_at(lister->listing->blocks, block.range.start);

		/* With the next header, so that neighbours make one range. */
		if (size)
			ranges_add(lister->listing->doubtful, block.range.start, size + WORD_BYTES);
	}
}

static enum heap_obstacle list_arenas(struct block_lister *lister, GArray *arenas)
{
	FOR_EACH(struct arena, arena, arenas) {
		if (!load_patiently(arena))
			return lister->memory->met_swap ? HEAP_OBSTACLE_SWAPPED
							: HEAP_OBSTACLE_UNSTEADY;
		note_heaps(lister, arena);
	}
	ranges_merge(lister->arena_ranges);
	FOR_EACH(struct arena, arena, arenas)
		arena_sweep_blocks(arena, lister);
	lister->listing->is_exact &=
		glibc_list_mmapped_chunks(lister->memory, lister->glibc, lister->listing);
	block_set_seal(lister->linked);
	lister->cost_to_copy_links = MIN_COST_TO_COPY_LINKS + lister->cache.cost * 5 / 4;
	word_cache_reset(&lister->cache, true);
	FOR_EACH(const struct arena, arena, arenas)
		remove_fastbins(lister, arena);
	remove_tcaches(lister);
	FOR_EACH(const struct arena, arena, arenas)
		lister->is_busy |= !arena->is_exact || !arena_is_unchanged(arena);
	if (lister->is_busy)
		doubt_linked_blocks(lister);
	lister->listing->is_exact &= !lister->is_busy;
	return HEAP_OBSTACLE_NONE;
}

enum heap_obstacle glibc_list_blocks(struct process_memory *memory, const struct glibc_state *glibc,
				     struct heap_listing *listing)
{
	g_autoptr(GArray) arenas = g_array_new(false, false, sizeof(struct arena));
	g_autoptr(GArray) arena_ranges = ranges_new();
	g_autoptr(GArray) possible_tcaches = g_array_new(false, false, sizeof(uint64_t));
	AUTO(block_set) *linked = block_set_new();
	struct block_lister lister = {
		.memory = memory,
		.glibc = glibc,
		.listing = listing,
		.cache = { .memory = memory },
		.style = glibc->is_2_35_or_later ? LINKS_SCRAMBLED : LINKS_UNKNOWN,
		.arena_ranges = arena_ranges,
		.linked = linked,
		.cost_to_copy_links = UINT64_MAX,
		.possible_tcaches = possible_tcaches,
	};

	FOR_EACH(const uint64_t, address, glibc->arenas) {
		const struct arena arena = { .memory = memory,
					     .glibc = glibc,
					     .cache = &lister.cache,
					     .address = *address };

		g_array_append_val(arenas, arena);
	}
	if (glibc->sbrk_base)
		ranges_add(listing->records, glibc->sbrk_base_address, sizeof(uint64_t));

	const enum heap_obstacle obstacle = list_arenas(&lister, arenas);

	FOR_EACH(struct arena, arena, arenas)
		arena_clear(arena);
	word_cache_clear(&lister.cache);
	g_free(lister.links);
	return obstacle;
}
