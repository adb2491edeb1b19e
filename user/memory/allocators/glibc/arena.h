/* One of glibc's arenas: where its heaps lie, and which of their bytes are free. */
#pragma once

#include "memory/allocators/glibc/state.h"
#include "memory/word_cache.h"

struct arena_heap {
	struct address_range range; /* starts on a page */
	uint64_t first_chunk;
	uint64_t accessible_end; /* beyond range.end if the heap has shrunk */
	uint64_t *free_bits;	 /* one for every CHUNK_ALIGNMENT bytes */
};

struct arena {
	struct process_memory *memory;
	const struct glibc_state *glibc;
	struct word_cache *cache;
	uint64_t address;
	struct arena_state state;
	/* struct arena_heap, by address. Empty for a main arena in pieces, which glibc does not
	 * list. */
	GArray *heaps;
	uint64_t top_end;
	uint64_t free_bytes;
	bool is_exact;
};

/* Reads the arena at `address` afresh, with nothing marked free. Fails if it is inconsistent. */
bool arena_load(struct arena *arena);
void arena_clear(struct arena *arena);

void arena_add_heap(struct arena *arena, struct arena_heap heap);
/* Searches for the heaps of a main arena in pieces. Fails if too much of it is missing. */
bool arena_find_pieces(struct arena *arena);

bool arena_is_main(const struct arena *arena);
/* Whether the arena is unlocked, and unchanged since arena_load(). */
bool arena_is_unchanged(const struct arena *arena);
/* The heap that holds an address, or NULL. */
struct arena_heap *arena_find_heap(const struct arena *arena, uint64_t address);

/* Fails if the chunk lies outside the arena, or if some of it was marked already. */
bool arena_mark_free(struct arena *arena, uint64_t chunk, uint64_t size);

/* Notes the use and the free bytes of each page, and returns the sum of those bytes. */
uint64_t arena_claim_pages(const struct arena *arena);
