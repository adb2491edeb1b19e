#include "trace/known_heap.h"

/* Threads that are still running add and remove blocks while we compare. */
#define MAX_MISSING_PERCENT 1

void known_heap_copy(const struct recording *recording, const struct image *image, bool with_blocks,
		     struct known_heap *heap, struct memory_request *request)
{
	const struct profile *profile = recording->profile;
	const struct process *process = image->process;
	const uint64_t counted = process->totals.live_bytes;
	uint64_t bytes = 0;

	if (process->untraced_reason)
		return;
	if (image->sees_maps && !profile->attached && process->allocator != ALLOCATOR_GLIBC)
		request->allocator_ranges = heap->ranges = map_table_allocator_ranges(image->maps);
	if (!with_blocks || !profile->has_stacks)
		return;
	request->blocks = heap->blocks = site_table_live_blocks(image->sites);
	FOR_EACH(const struct known_block, block, heap->blocks)
		bytes += block->size;
	request->has_all_blocks =
		!profile->attached && !profile->sample_bytes && process->origin == ORIGIN_EXEC &&
		MAX(bytes, counted) - MIN(bytes, counted) <= counted / 100 * MAX_MISSING_PERCENT;
}

void known_heap_clear(struct known_heap *heap)
{
	g_clear_pointer(&heap->ranges, g_array_unref);
	g_clear_pointer(&heap->blocks, g_array_unref);
}
