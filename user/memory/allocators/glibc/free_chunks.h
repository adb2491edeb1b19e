/*
 * Two ways to mark an arena's free chunks, top included. Following its lists costs nothing for what
 * is in use, but needs the arena to hold still. A sweep reads every header, and copes with change.
 */
#pragma once

#include "memory/allocators/glibc/arena.h"

enum list_result {
	LIST_FOLLOWED,
	LIST_BROKEN,   /* by a change, damage or a page that we may not read */
	LIST_TOO_LONG, /* a sweep is quicker */
};

/* From 2.32, the link of a fastbin or a tcache is scrambled with its own address. */
enum link_style {
	LINKS_UNKNOWN,
	LINKS_PLAIN,
	LINKS_SCRAMBLED,
};

static inline uint64_t decode_link(uint64_t chunk, uint64_t link, enum link_style style)
{
	return style == LINKS_SCRAMBLED ? link ^ (chunk + CHUNK_HEADER_BYTES) >> 12 : link;
}

static inline size_t fastbin_of(uint64_t size)
{
	return (size - MIN_CHUNK_BYTES) / CHUNK_ALIGNMENT;
}

enum list_result arena_follow_bins(struct arena *arena);
/* Learns the style of the links, unless it is known. */
enum list_result arena_follow_fastbins(struct arena *arena, enum link_style *style);

/*
 * Chunks in fastbins look used. Follow those first, or else have the sweep estimate them by their
 * scrambled links. Fails if too much of the arena made no sense.
 */
bool arena_sweep(struct arena *arena, bool estimate_fastbins);
