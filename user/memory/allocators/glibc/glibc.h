/* glibc's heap, read from outside. docs/memory.md describes the method. */
#pragma once

#include "memory/allocators/glibc/state.h"
#include "profile/memory.h"

/*
 * Fills mallinfo and the figures about arenas, and claims the heaps' pages. Those claims count only
 * if it meets no obstacle.
 */
enum heap_obstacle glibc_read_arenas(struct process_memory *memory, const struct glibc_state *glibc,
				     struct memory_reading *reading);

/*
 * Once the arenas and stacks are claimed: claims the pages of blocks that have a mapping of their
 * own. Clears *is_exact unless they match glibc's count.
 */
enum heap_obstacle glibc_claim_mmapped_chunks(struct process_memory *memory,
					      const struct glibc_state *glibc, bool *is_exact);
