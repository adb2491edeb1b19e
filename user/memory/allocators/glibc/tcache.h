/* Each thread's tcache is a block of the heap, and nothing but the thread's own data lists it. */
#pragma once

#include "memory/allocators/glibc/blocks.h"

#define MIN_TCACHE_CHUNK_BYTES 0x250
#define MAX_TCACHE_CHUNK_BYTES 0x310

/* Before the sweep: the first chunk of an arena is often a tcache, which tells the links' style. */
void learn_link_style(struct block_lister *lister, uint64_t first_chunk);
/* Notes the chunk if it has the size and the shape of a tcache. */
void note_possible_tcache(struct block_lister *lister, uint64_t chunk, uint64_t size);
/* Takes the tcaches and their chunks out of the listing. */
void remove_tcaches(struct block_lister *lister);
