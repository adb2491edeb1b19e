/* Adds to a reading what a trace knows: the live blocks, and the allocator's mappings. */
#pragma once

#include "memory/allocators/listing.h"

/* Claims the mappings whose names show them to be heap, and the request's. False if none. */
bool claim_allocator_mappings(struct process_memory *memory);

/*
 * For any allocator, given all the blocks: whatever else is on the heap's pages counts as free.
 * Returns the size of the pages that hold a block, but had not been claimed.
 */
uint64_t claim_blocks(struct process_memory *memory);
/* Once a reader has claimed the pages: only notes which sites' blocks lie on them. */
void note_known_blocks(struct process_memory *memory);

/* After either: a new table from a site to the free bytes on pages that only its blocks hold. */
GHashTable *pinned_bytes_by_site(const struct process_memory *memory);

/*
 * Adds the request's blocks to a finished listing, where they lie outside its heap. Unless a reader
 * has filled the listing, it starts anew.
 */
void list_known_blocks(const struct process_memory *memory, struct heap_listing *listing,
		       bool is_filled);
