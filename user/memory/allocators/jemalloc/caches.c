/*
 * Finds the thread caches. A static variable points to a ring of the threads' data, and another to
 * an array of the caches that the program has made itself. Offsets vary with the build's options,
 * so each structure is recognised by its contents.
 */
#include "memory/allocators/jemalloc/caches.h"

#include "memory/allocators/word_scan.h"

#define BIN_BYTES 24
#define MIN_BINS 32
#define MAX_BINS 128
#define MAX_STACK_BYTES (64 * KIB)
/* A thread's links and its cache start within this many bytes of its data. */
#define THREAD_DATA_BYTES 3072
#define MAX_THREADS (1 << 20)
#define MAX_EXPLICIT_CACHES 4096

/* In 5.3 a cache and its rarely used part point to each other, and a mark precedes the stacks. */
#define MAX_SLOW_PART_DISTANCE (8 * KIB)
#define SLOW_PART_BYTES 512
#define STACKS_MARK UINT64_C(0x7a7a7a7a7a7a7a7a)

/* In 5.2. */
#define BINS_OFFSET 16
#define STACK_END_OFFSET 16
#define MAX_GAP_BETWEEN_BINS 256
#define ARENA_TABLE_OFFSET 448

struct search {
	struct jemalloc_heap *heap;
	struct jemalloc_caches *caches;
	GHashTable *seen;
};

static uint64_t word_at(const struct search *search, uint64_t address)
{
	return word_cache_word(&search->heap->words, address);
}

static bool is_new(struct search *search, uint64_t address)
{
	return g_hash_table_add(search->seen, GSIZE_TO_POINTER(address));
}

/* 5.3 keeps just the low 16 bits of a stack's bounds. */
static uint16_t low_bits_of_start(uint64_t bounds)
{
	return bounds >> 16;
}

static uint16_t low_bits_of_end(uint64_t bounds)
{
	return bounds >> 32;
}

uint64_t cache_bin_count(struct jemalloc_heap *heap, const struct cache_bin *bin)
{
	const uint64_t first = word_cache_word(&heap->words, bin->header);
	const uint64_t count =
		heap->version == JEMALLOC_5_2 ? first >> 32 : (bin->stack.end - first) / WORD_BYTES;

	return count <= (bin->stack.end - bin->stack.start) / WORD_BYTES ? count : 0;
}

static uint64_t stacks_of_5_3(const struct search *search, uint64_t cache)
{
	const uint64_t slow = word_at(search, cache);

	if (slow == cache || MAX(slow, cache) - MIN(slow, cache) > MAX_SLOW_PART_DISTANCE)
		return 0;
	for (uint64_t at = slow; at < slow + SLOW_PART_BYTES; at += WORD_BYTES)
		if (word_at(search, at + WORD_BYTES) == cache &&
		    word_at(search, word_at(search, at)) == STACKS_MARK)
			return word_at(search, at);
	return 0;
}

static bool add_cache_of_5_3(struct search *search, uint64_t cache)
{
	const uint64_t stacks = stacks_of_5_3(search, cache);
	struct cache_bin bin = { .header = cache + WORD_BYTES, .stack.end = stacks + WORD_BYTES };

	if (!stacks)
		return false;
	for (; bin.size_class < MAX_BINS && word_at(search, bin.header);
	     bin.size_class++, bin.header += BIN_BYTES) {
		const uint64_t bounds = word_at(search, bin.header + 16);
		const uint16_t bytes = low_bits_of_end(bounds) - low_bits_of_start(bounds);

		if (!bytes)
			continue;
		if (low_bits_of_start(bounds) != (uint16_t)bin.stack.end)
			break;
		bin.stack = (struct address_range){ bin.stack.end, bin.stack.end + bytes };
		g_array_append_val(search->caches->bins, bin);
	}
	ranges_add(search->caches->records, stacks, bin.stack.end - stacks);
	g_array_append_val(search->caches->own_blocks, stacks);
	return true;
}

/* The stacks follow each other, so a bin's stack ends a little above that of the bin before. */
static bool is_next_bin(const struct search *search, uint64_t header, uint64_t last_end)
{
	const uint64_t end = word_at(search, header + STACK_END_OFFSET);
	const int32_t count = word_at(search, header) >> 32;

	return end > last_end && end - last_end < MAX_STACK_BYTES && end % WORD_BYTES == 0 &&
	       count >= -1 && count <= (int64_t)((end - last_end) / WORD_BYTES);
}

/* Adds `bin` and those that follow it without a gap, and leaves `bin` just after them. */
static void add_bins_of_5_2(struct search *search, struct cache_bin *bin)
{
	for (; bin->size_class < MAX_BINS && is_next_bin(search, bin->header, bin->stack.end);
	     bin->size_class++, bin->header += BIN_BYTES) {
		bin->stack.start = bin->stack.end;
		bin->stack.end = word_at(search, bin->header + STACK_END_OFFSET);
		g_array_append_val(search->caches->bins, *bin);
	}
}

static bool add_cache_of_5_2(struct search *search, uint64_t cache)
{
	GArray *bins = search->caches->bins;
	const guint first = bins->len;
	const uint64_t first_end = word_at(search, cache + BINS_OFFSET + STACK_END_OFFSET);
	const uint64_t second_end =
		word_at(search, cache + BINS_OFFSET + BIN_BYTES + STACK_END_OFFSET);
	/* The stacks of the two smallest classes are equally long. */
	const uint64_t stacks = first_end - (second_end - first_end);
	struct cache_bin bin = { .header = cache + BINS_OFFSET, .stack.end = stacks };

	if (!ranges_contain(search->heap->listing->heap, stacks))
		return false;
	add_bins_of_5_2(search, &bin);
	if (bins->len - first < MIN_BINS) {
		g_array_set_size(bins, first);
		return false;
	}

	/* The bins of the large classes come after some other fields. */
	const uint64_t gap_end = bin.header + MAX_GAP_BETWEEN_BINS;

	while (bin.header < gap_end && !is_next_bin(search, bin.header, bin.stack.end))
		bin.header += WORD_BYTES;
	add_bins_of_5_2(search, &bin);
	ranges_add(search->caches->records, stacks, bin.stack.end - stacks);
	g_array_append_val(search->caches->own_blocks, stacks);
	return true;
}

static bool add_cache(struct search *search, uint64_t cache)
{
	return search->heap->version == JEMALLOC_5_2 ? add_cache_of_5_2(search, cache)
						     : add_cache_of_5_3(search, cache);
}

static bool is_leaf(const struct jemalloc_heap *heap, uint64_t address)
{
	if (!ranges_contain(heap->metadata, address))
		return false;
	FOR_EACH(const struct address_range, leaf, heap->leaves)
		if (leaf->start == address)
			return true;
	return false;
}

static void add_thread(struct search *search, uint64_t thread)
{
	const uint64_t arena_table = word_at(search, thread + ARENA_TABLE_OFFSET);

	/* Before each leaf that a thread remembers is the leaf's first address, which holds no
	 * block. */
	for (uint64_t at = thread; at < thread + THREAD_DATA_BYTES; at += WORD_BYTES)
		if (is_leaf(search->heap, word_at(search, at + WORD_BYTES)))
			ranges_add(search->caches->records, at, WORD_BYTES);
	for (uint64_t at = thread; at < thread + THREAD_DATA_BYTES; at += WORD_BYTES) {
		if (!add_cache(search, at))
			continue;
		if (search->heap->version == JEMALLOC_5_2 && arena_table)
			g_array_append_val(search->caches->own_blocks, arena_table);
		return;
	}
}

/* A thread remembers the leaves that it has used. */
static bool knows_a_leaf(const struct search *search, uint64_t thread)
{
	for (uint64_t at = thread; at < thread + THREAD_DATA_BYTES; at += WORD_BYTES)
		if (is_leaf(search->heap, word_at(search, at)))
			return true;
	return false;
}

static void try_ring_of_threads(struct search *search, uint64_t first)
{
	if (!knows_a_leaf(search, first))
		return;
	for (uint64_t link = 0; link < THREAD_DATA_BYTES; link += WORD_BYTES) {
		const uint64_t next = word_at(search, first + link);

		if (!is_anonymous_word(&search->heap->memory->smaps, next) ||
		    word_at(search, next + link + WORD_BYTES) != first)
			continue;
		for (uint64_t thread = first;
		     thread && g_hash_table_size(search->seen) < MAX_THREADS &&
		     is_new(search, thread);
		     thread = word_at(search, thread + link))
			add_thread(search, thread);
	}
}

/* An unused entry is 0 or 1, or points to another entry. */
static void try_array_of_caches(struct search *search, uint64_t array)
{
	const uint64_t bytes = MAX_EXPLICIT_CACHES * WORD_BYTES;

	for (uint64_t at = array; at < array + bytes; at += WORD_BYTES) {
		const uint64_t entry = word_at(search, at);

		if (entry > 1 && entry - array >= bytes &&
		    !(ranges_contain(search->heap->listing->heap, entry) && is_new(search, entry) &&
		      add_cache(search, entry)))
			return;
	}
}

void jemalloc_caches_find(struct jemalloc_heap *heap, struct jemalloc_caches *caches)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	struct search search = { heap, caches, seen };
	struct word_scan statics = { .left = heap->statics };

	caches->bins = g_array_new(false, false, sizeof(struct cache_bin));
	caches->records = ranges_new();
	caches->own_blocks = g_array_new(false, false, sizeof(uint64_t));
	while (word_scan_next(heap->memory, &statics)) {
		const uint64_t word = statics.word;

		if (ranges_contain(heap->listing->heap, statics.address) ||
		    ranges_contain(heap->metadata, statics.address) ||
		    ranges_contain(heap->listing->heap, word) ||
		    !is_anonymous_word(&heap->memory->smaps, word))
			continue;
		if (!ranges_contain(heap->metadata, word))
			try_ring_of_threads(&search, word);
		else if (!is_leaf(heap, word))
			try_array_of_caches(&search, word);
	}
}

void jemalloc_caches_clear(struct jemalloc_caches *caches)
{
	g_array_unref(caches->bins);
	g_array_unref(caches->records);
	g_array_unref(caches->own_blocks);
}
