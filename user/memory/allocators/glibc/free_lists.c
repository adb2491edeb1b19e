#include "memory/allocators/glibc/free_chunks.h"

/* After the unsorted bin come these, each for one size. */
#define SMALL_BINS 62
#define MAX_LINKS_TO_LEARN 16

/* In the word cache's units. */
#define MIN_BIN_COST 8192
#define MIN_FASTBIN_COST 262144

/* About what a sweep of the arena would cost. */
static uint64_t sweep_cost(const struct arena *arena)
{
	return MIN(arena->state.body.system_bytes, arena->memory->smaps.total.anonymous_bytes) /
	       CACHE_LINE_BYTES * 9 / 8;
}

/* An arena in pieces cannot be swept, so its lists get all the time that they need. */
static uint64_t cost_limit(const struct arena *arena, uint64_t allowance)
{
	return arena->heaps->len ? arena->cache->cost + allowance : UINT64_MAX;
}

static bool read_chunk(const struct arena *arena, uint64_t chunk, uint64_t *size,
		       struct word_pair *links)
{
	struct word_pair header;

	if (chunk % CHUNK_ALIGNMENT || (arena->heaps->len && !arena_find_heap(arena, chunk)) ||
	    !word_cache_read(arena->cache, chunk, &header) ||
	    !word_cache_read(arena->cache, chunk + CHUNK_HEADER_BYTES, links))
		return false;
	*size = header.second & ~CHUNK_FLAGS;
	return *size >= MIN_CHUNK_BYTES && *size % CHUNK_ALIGNMENT == 0;
}

/* A small bin implies the size. Any other must be repeated by the next chunk's header. */
static bool is_size_confirmed(const struct arena *arena, size_t bin, uint64_t chunk, uint64_t size)
{
	struct word_pair next;

	if (bin >= 1 && bin <= SMALL_BINS)
		return size == (bin + 1) * CHUNK_ALIGNMENT;
	return word_cache_read(arena->cache, chunk + size, &next) && next.first == size &&
	       !(next.second & PREVIOUS_IN_USE);
}

static enum list_result follow_bin(struct arena *arena, size_t bin, uint64_t limit)
{
	const uint64_t head = bin_address(arena->address + arena->glibc->head_bytes, bin);
	uint64_t previous = head;
	struct word_pair links;
	uint64_t size;

	for (uint64_t chunk = arena->state.body.bins[bin].forward; chunk != head;
	     previous = chunk, chunk = links.first) {
		if (arena->cache->cost > limit)
			return LIST_TOO_LONG;
		if (!read_chunk(arena, chunk, &size, &links) || links.second != previous ||
		    !is_size_confirmed(arena, bin, chunk, size) ||
		    !arena_mark_free(arena, chunk, size))
			return LIST_BROKEN;
	}
	return arena->state.body.bins[bin].back == previous ? LIST_FOLLOWED : LIST_BROKEN;
}

enum list_result arena_follow_bins(struct arena *arena)
{
	const uint64_t top = arena->state.body.top;
	const uint64_t limit = cost_limit(arena, MIN_BIN_COST + sweep_cost(arena) / 8);
	enum list_result result = LIST_FOLLOWED;

	if (!arena->state.body.system_bytes)
		return LIST_FOLLOWED;
	if (top % CHUNK_ALIGNMENT || !arena_mark_free(arena, top, arena->top_end - top))
		return LIST_BROKEN;
	for (size_t bin = 0; bin < BIN_COUNT && result == LIST_FOLLOWED; bin++)
		result = follow_bin(arena, bin, limit);
	return result;
}

/* How many links of a fastbin make sense in one style. One that ends properly scores in full. */
static int score_style(const struct arena *arena, size_t bin, enum link_style style)
{
	uint64_t chunk = arena->state.head.fastbins[bin];
	struct word_pair links;
	uint64_t size;
	int score = 0;

	for (; chunk && score < MAX_LINKS_TO_LEARN; score++) {
		if (!read_chunk(arena, chunk, &size, &links) || fastbin_of(size) != bin)
			return score;
		chunk = decode_link(chunk, links.first, style);
	}
	return MAX_LINKS_TO_LEARN;
}

/* One link is not enough: at low addresses it may lead to a chunk either way. */
static enum link_style learn_style(const struct arena *arena, size_t bin)
{
	const int plain = score_style(arena, bin, LINKS_PLAIN);
	const int scrambled = score_style(arena, bin, LINKS_SCRAMBLED);

	if (plain == scrambled || MAX(plain, scrambled) < MAX_LINKS_TO_LEARN)
		return LINKS_UNKNOWN;
	return plain > scrambled ? LINKS_PLAIN : LINKS_SCRAMBLED;
}

static enum list_result follow_fastbin(struct arena *arena, size_t bin, uint64_t limit,
				       enum link_style *style)
{
	struct word_pair links;
	uint64_t size;

	if (*style == LINKS_UNKNOWN)
		*style = learn_style(arena, bin);
	for (uint64_t chunk = arena->state.head.fastbins[bin]; chunk;) {
		if (!read_chunk(arena, chunk, &size, &links) || fastbin_of(size) != bin ||
		    !arena_mark_free(arena, chunk, size))
			return LIST_BROKEN;
		/* Plain links look like any pointer, so a sweep could not estimate them. */
		if (*style == LINKS_SCRAMBLED && arena->cache->cost > limit)
			return LIST_TOO_LONG;
		chunk = decode_link(chunk, links.first, *style);
	}
	return LIST_FOLLOWED;
}

enum list_result arena_follow_fastbins(struct arena *arena, enum link_style *style)
{
	const uint64_t limit = cost_limit(arena, MAX(MIN_FASTBIN_COST, sweep_cost(arena)));
	enum list_result result = LIST_FOLLOWED;

	for (size_t bin = 0; bin < MAX_FASTBINS && result == LIST_FOLLOWED; bin++)
		result = follow_fastbin(arena, bin, limit, style);
	return result;
}
