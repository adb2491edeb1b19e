#include "memory/word_cache.h"

#define FIRST_SLOTS 64
#define MAX_SLOTS 16384
#define GROWTH 16
/* A line on its own misses every cache, ours and the process's page tables too. */
#define LONE_LINE_COST 4
#define READ_AHEAD_BYTES (16 * CACHE_LINE_BYTES)

static void resize(struct word_cache *cache, size_t slots)
{
	if (slots != cache->slots) {
		word_cache_clear(cache);
		/* On some processors the kernel copies several times faster to an aligned buffer.
		 */
		cache->lines = g_aligned_alloc(slots, CACHE_LINE_BYTES, CACHE_LINE_BYTES);
		cache->line_numbers = g_new(uint64_t, slots);
		cache->slots = slots;
	}
	memset(cache->line_numbers, 0, slots * sizeof(*cache->line_numbers));
	cache->scattered_misses = 0;
}

void word_cache_reset(struct word_cache *cache, bool may_grow)
{
	resize(cache, FIRST_SLOTS);
	cache->may_grow = may_grow;
}

void word_cache_clear(struct word_cache *cache)
{
	g_aligned_free(cache->lines);
	g_free(cache->line_numbers);
}

/* The line, and its resident neighbours too if the reads are moving steadily up or down. */
static struct address_range range_to_read(struct word_cache *cache, uint64_t line)
{
	const struct page_run *run = page_table_run_from(&cache->memory->pages, line);
	const uint64_t group = round_down(line, READ_AHEAD_BYTES);
	struct address_range range = { line, line + CACHE_LINE_BYTES };
	const bool is_known = run && run->range.start <= line;

	if (is_known && range.start == cache->last_read.end)
		range.end = MIN(group + READ_AHEAD_BYTES, run->range.end);
	else if (is_known && range.end == cache->last_read.start)
		range.start = MAX(group, run->range.start);
	else
		cache->scattered_misses++;
	return range;
}

bool word_cache_load(struct word_cache *cache, uint64_t address)
{
	if (cache->may_grow && cache->scattered_misses > 2 * cache->slots &&
	    cache->slots < MAX_SLOTS)
		resize(cache, cache->slots * GROWTH);

	const struct address_range range =
		range_to_read(cache, round_down(address, CACHE_LINE_BYTES));
	const uint64_t first = range.start / CACHE_LINE_BYTES;
	const size_t count = (range.end - range.start) / CACHE_LINE_BYTES;
	const size_t slot = first & (cache->slots - 1);
	const bool is_read = process_memory_read(cache->memory, range.start,
						 cache->lines + slot * CACHE_LINE_BYTES,
						 count * CACHE_LINE_BYTES);

	for (size_t i = 0; i < count; i++)
		cache->line_numbers[slot + i] = is_read ? first + i : 0;
	cache->last_read = range;
	cache->cost += count > 1 ? 1 + count : LONE_LINE_COST;
	return is_read;
}

void word_cache_copy(struct word_cache *cache, uint64_t address, void *words, size_t count)
{
	const size_t total = count * sizeof(uint64_t);
	struct word_pair pair;

	for (size_t done = 0, size; done < total; done += size, address += size) {
		size = MIN(total - done, CACHE_LINE_BYTES - address % CACHE_LINE_BYTES);
		if (word_cache_read(cache, round_down(address, sizeof(pair)), &pair))
			memcpy((uint8_t *)words + done,
			       cache->lines + (address & (cache->slots * CACHE_LINE_BYTES - 1)),
			       size);
		else
			memset((uint8_t *)words + done, 0, size);
	}
}
