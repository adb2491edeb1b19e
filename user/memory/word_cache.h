/* Makes millions of small reads of a process cheap, whether they come in order or not. */
#pragma once

#include "memory/process_memory.h"

/* No page is smaller, so a line is resident or absent as a whole. */
#define CACHE_LINE_BYTES UINT64_C(4096)

struct word_pair {
	uint64_t first;
	uint64_t second;
};

struct word_cache {
	struct process_memory *memory;
	uint8_t *lines;
	uint64_t *line_numbers; /* of the line in each slot; 0 if there is none */
	size_t slots;		/* a power of two */
	bool may_grow;
	uint64_t scattered_misses;
	struct address_range last_read;
	uint64_t cost; /* so far, in lines of a long read, which take about a microsecond */
};

/* Empties and shrinks the cache. may_grow suits reads that return to earlier addresses. */
void word_cache_reset(struct word_cache *cache, bool may_grow);
void word_cache_clear(struct word_cache *cache);

bool word_cache_load(struct word_cache *cache, uint64_t address);

/* The address is a multiple of 16. */
static inline bool word_cache_read(struct word_cache *cache, uint64_t address,
				   struct word_pair *pair)
{
	const uint64_t line = address / CACHE_LINE_BYTES;

	if (!line || (cache->line_numbers[line & (cache->slots - 1)] != line &&
		      !word_cache_load(cache, address)))
		return false;
	memcpy(pair, cache->lines + (address & (cache->slots * CACHE_LINE_BYTES - 1)),
	       sizeof(*pair));
	return true;
}

/* 0 if the word is not aligned, or cannot be read. */
static inline uint64_t word_cache_word(struct word_cache *cache, uint64_t address)
{
	struct word_pair pair;

	if (address % sizeof(uint64_t) ||
	    !word_cache_read(cache, round_down(address, sizeof(pair)), &pair))
		return 0;
	return address % sizeof(pair) ? pair.second : pair.first;
}

/* Words that cannot be read are copied as 0. */
void word_cache_copy(struct word_cache *cache, uint64_t address, void *words, size_t count);

/* The next read near the address goes to the process. */
static inline void word_cache_forget(struct word_cache *cache, uint64_t address)
{
	cache->line_numbers[address / CACHE_LINE_BYTES & (cache->slots - 1)] = 0;
}
