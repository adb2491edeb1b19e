/* The blocks that glibc gives a mapping of their own. */
#pragma once

#include "memory/allocators/glibc/state.h"
#include "memory/allocators/listing.h"

/*
 * Once the arenas and stacks are claimed: claims the pages of blocks that have a mapping of their
 * own. Clears *is_exact unless they match glibc's count.
 */
enum heap_obstacle glibc_claim_mmapped_chunks(struct process_memory *memory,
					      const struct glibc_state *glibc, bool *is_exact);

/* Once the arenas are claimed: lists those blocks. Returns whether they match glibc's count. */
bool glibc_list_mmapped_chunks(struct process_memory *memory, const struct glibc_state *glibc,
			       struct heap_listing *listing);
