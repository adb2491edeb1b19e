/*
 * Lists the blocks of jemalloc 5.2 and 5.3: those that extents have handed out, less those in
 * thread caches. In a running process a block may move between the two while we read. So the caches
 * are copied before and after the extents, and a class whose cache changed is read again.
 */
#include "memory/allocators/jemalloc/caches.h"
#include "memory/allocators/jemalloc/tree.h"
#include "memory/allocators/reader.h"

#define BIN_HEADER_WORDS 3
#define MAX_CACHE_BYTES (16 * KIB)

enum moment {
	BEFORE,
	BETWEEN,
	AFTER,
	MOMENT_COUNT
};

/* A copy of the caches has this for each bin. */
struct bin_copy {
	uint64_t count;
	uint64_t header[BIN_HEADER_WORDS];
	uint64_t slots[];
};

static size_t slot_count(const struct cache_bin *bin)
{
	return (bin->stack.end - bin->stack.start) / WORD_BYTES;
}

static size_t copy_bytes(const struct cache_bin *bin)
{
	return sizeof(struct bin_copy) + slot_count(bin) * WORD_BYTES;
}

static GPtrArray *copy_bins(struct jemalloc_heap *heap, const GArray *bins)
{
	GPtrArray *copies = g_ptr_array_new_full(bins->len, g_free);

	word_cache_reset(&heap->words, false);
	FOR_EACH(const struct cache_bin, bin, bins) {
		struct bin_copy *copy = g_malloc(copy_bytes(bin));

		copy->count = cache_bin_count(heap, bin);
		word_cache_copy(&heap->words, bin->header, copy->header, BIN_HEADER_WORDS);
		word_cache_copy(&heap->words, bin->stack.start, copy->slots, slot_count(bin));
		g_ptr_array_add(copies, copy);
	}
	word_cache_reset(&heap->words, true);
	return copies;
}

static bool has_changed(const GArray *bins, guint index, const GPtrArray *earlier,
			const GPtrArray *later)
{
	return memcmp(earlier->pdata[index], later->pdata[index],
		      copy_bytes(&g_array_index(bins, struct cache_bin, index))) != 0;
}

static void remove_cached(struct block_set *blocks, const struct cache_bin *bin,
			  const struct bin_copy *copy)
{
	for (size_t i = slot_count(bin) - copy->count; i < slot_count(bin); i++)
		block_set_remove(blocks, copy->slots[i]);
}

/* Slots that are no longer in use count too: their blocks were in the cache a moment ago. */
static void doubt_slots(struct heap_listing *listing, const struct cache_bin *bin,
			const struct bin_copy *copy)
{
	for (size_t i = 0; i < slot_count(bin); i++) {
		const uint64_t size = block_set_size_at(listing->blocks, copy->slots[i]);

		if (size)
			ranges_add(listing->doubtful, copy->slots[i], size);
	}
}

/* A bin that is being refilled looks empty, though its slots already hold free blocks. */
static void add_handles(struct heap_listing *listing, const struct cache_bin *bin,
			const struct bin_copy *copy)
{
	for (size_t i = 0; !copy->count && i < slot_count(bin); i++) {
		heap_listing_add_handle(listing, bin->header, sizeof(copy->header), copy->slots[i]);
		heap_listing_add_handle(listing, bin->stack.start,
					bin->stack.end - bin->stack.start, copy->slots[i]);
	}
}

static void list_blocks(struct jemalloc_heap *heap, const GArray *bins)
{
	GPtrArray *copies[MOMENT_COUNT];
	bool is_busy[CLASS_COUNT] = { false };

	copies[BEFORE] = copy_bins(heap, bins);
	FOR_EACH(const struct extent, extent, heap->extents)
		jemalloc_add_blocks(heap, extent);
	copies[BETWEEN] = copy_bins(heap, bins);
	for (guint i = 0; i < bins->len; i++) {
		const struct cache_bin *bin = &g_array_index(bins, struct cache_bin, i);

		remove_cached(heap->listing->blocks, bin, copies[BETWEEN]->pdata[i]);
		add_handles(heap->listing, bin, copies[BETWEEN]->pdata[i]);
		is_busy[bin->size_class] |= has_changed(bins, i, copies[BEFORE], copies[BETWEEN]);
	}
	FOR_EACH(const struct extent, extent, heap->extents)
		if (is_busy[extent->size_class])
			jemalloc_remove_returned_blocks(heap, extent);
	copies[AFTER] = copy_bins(heap, bins);
	for (guint i = 0; i < bins->len; i++) {
		if (!has_changed(bins, i, copies[BEFORE], copies[BETWEEN]) &&
		    !has_changed(bins, i, copies[BETWEEN], copies[AFTER]))
			continue;
		heap->listing->is_exact = false;
		for (enum moment moment = 0; moment < MOMENT_COUNT; moment++)
			doubt_slots(heap->listing, &g_array_index(bins, struct cache_bin, i),
				    copies[moment]->pdata[i]);
	}
	for (enum moment moment = 0; moment < MOMENT_COUNT; moment++)
		g_ptr_array_unref(copies[moment]);
}

/* A cache that the program made itself precedes its stacks in their block. */
static void remove_own_block(struct heap_listing *listing, uint64_t inside)
{
	for (uint64_t offset = 0; offset < MAX_CACHE_BYTES; offset += WORD_BYTES) {
		const uint64_t size = block_set_size_at(listing->blocks, inside - offset);

		if (size > offset) {
			block_set_remove(listing->blocks, inside - offset);
			ranges_add(listing->records, inside - offset, size);
		}
		if (size)
			return;
	}
}

static void add_ranges(GArray *ranges, const GArray *more)
{
	g_array_append_vals(ranges, more->data, more->len);
}

static enum heap_obstacle list_heap(struct jemalloc_heap *heap)
{
	const enum heap_obstacle obstacle = jemalloc_find_extents(heap);
	struct jemalloc_caches caches;

	if (obstacle)
		return obstacle;
	jemalloc_caches_find(heap, &caches);
	list_blocks(heap, caches.bins);
	FOR_EACH(const uint64_t, inside, caches.own_blocks)
		remove_own_block(heap->listing, *inside);
	add_ranges(heap->listing->records, caches.records);
	add_ranges(heap->listing->records, heap->metadata);
	jemalloc_caches_clear(&caches);
	return HEAP_OBSTACLE_NONE;
}

static enum heap_obstacle list(struct process_memory *memory, struct heap_listing *listing)
{
	g_autoptr(GArray) files = static_data_find(&memory->smaps, MIN_ROOT_BYTES);
	uint64_t kept_bytes = 0;

	FOR_EACH(const struct address_range, statics, files) {
		const struct size_map map = jemalloc_search_statics(memory, *statics);

		if (!map.root)
			continue;

		g_autoptr(GArray) leaves = ranges_new();
		g_autoptr(GArray) metadata = ranges_new();
		g_autoptr(GArray) extents = g_array_new(false, false, sizeof(struct extent));
		struct jemalloc_heap heap = { .memory = memory,
					      .listing = listing,
					      .words.memory = memory,
					      .statics = *statics,
					      .map = map,
					      .leaves = leaves,
					      .metadata = metadata,
					      .extents = extents };

		word_cache_reset(&heap.words, true);

		const enum heap_obstacle obstacle = list_heap(&heap);

		word_cache_clear(&heap.words);
		if (obstacle)
			return obstacle;
		kept_bytes += heap.kept_bytes;
	}
	heap_listing_set_mallinfo(listing, kept_bytes);
	return kept_bytes ? HEAP_OBSTACLE_NONE : HEAP_OBSTACLE_LAYOUT;
}

const struct allocator_reader jemalloc_reader = { ALLOCATOR_JEMALLOC, .list = list,
						  .find_size_map = jemalloc_find_size_map };
