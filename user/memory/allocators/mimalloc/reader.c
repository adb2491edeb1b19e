/* Reads mimalloc 2 and 3, in their release builds. docs/allocators.md describes the method. */
#include "memory/allocators/reader.h"

#include "memory/allocators/mimalloc/page.h"

static enum heap_obstacle list(struct process_memory *memory, struct heap_listing *listing)
{
	struct mimalloc_reading reading = { memory, listing, .cache.memory = memory };
	const bool is_found = mimalloc_list_segments(&reading) || mimalloc_list_arenas(&reading);

	word_cache_clear(&reading.cache);
	if (!is_found)
		return HEAP_OBSTACLE_LAYOUT;
	heap_listing_set_mallinfo(listing, reading.capacity_bytes);
	return memory->has_stopped ? HEAP_OBSTACLE_TIME : HEAP_OBSTACLE_NONE;
}

const struct allocator_reader mimalloc_reader = { ALLOCATOR_MIMALLOC, .list = list };
