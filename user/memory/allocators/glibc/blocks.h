/* Lists the blocks in use in all of glibc's arenas. */
#pragma once

#include "memory/allocators/glibc/free_chunks.h"
#include "memory/allocators/listing.h"

/* Chunks in fastbins and tcaches look used. So they are listed at first, and then taken out. */
struct block_lister {
	struct process_memory *memory;
	const struct glibc_state *glibc;
	struct heap_listing *listing;
	struct word_cache cache;
	enum link_style style;
	GArray *arena_ranges;	  /* struct address_range, merged */
	struct block_set *linked; /* the blocks that start with what may be a cache's link */
	uint64_t *links; /* the first word of each of those, or NULL until lists prove long */
	uint64_t cost_to_copy_links; /* the cache's cost from which that pays */
	GArray *possible_tcaches;    /* uint64_t: blocks with entries that may be a tcache's */
	bool has_empty_tcache;	     /* or a block that looks like one */
	bool is_busy;		     /* a cache has changed, or one of its lists is broken */
};

void lister_add_chunk(struct block_lister *lister, uint64_t chunk, uint64_t size);
/* Adds each chunk that looks used, and the ranges of the arena's heaps. */
void arena_sweep_blocks(struct arena *arena, struct block_lister *lister);

enum heap_obstacle glibc_list_blocks(struct process_memory *memory, const struct glibc_state *glibc,
				     struct heap_listing *listing);
