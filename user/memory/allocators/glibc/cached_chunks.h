/* Takes the chunks of fastbins and tcaches out of a listing. */
#pragma once

#include "memory/allocators/glibc/blocks.h"

/* A list of chunks with one link each. */
struct cache_list {
	uint64_t head_address;
	uint64_t head;
	uint64_t link_offset; /* from a chunk to where the links point */
	uint64_t chunk_bytes; /* 0 if the sizes vary */
	uint64_t length;      /* UNKNOWN_LENGTH for a fastbin */
};

#define UNKNOWN_LENGTH UINT64_MAX

/* Whether the list ends properly in this style. Appends the chunks met to `chunks`, if given. */
bool cache_list_follow(struct block_lister *lister, const struct cache_list *list,
		       enum link_style style, GArray *chunks);
/* Returns false if some of the list's chunks may have been missed. */
bool cache_list_remove(struct block_lister *lister, const struct cache_list *list);

void remove_fastbins(struct block_lister *lister, const struct arena *arena);
