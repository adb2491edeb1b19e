#include "memory/size_classes.h"

#include "memory/allocators/reader.h"

struct class_counts *memory_count_classes(const struct memory_request *request)
{
	__attribute__((cleanup(heap_listing_clear))) struct heap_listing listing = { 0 };
	AUTO(process_memory) *memory = NULL;

	if (failed(process_memory_open(request, 0, &memory)) || allocator_list(memory, &listing) ||
	    memory->has_stopped || process_memory_is_stale(memory))
		return NULL;

	uint64_t unparsed_bytes = 0;

	FOR_EACH(const struct address_range, range, listing.unparsed)
		unparsed_bytes += range->end - range->start;
	if (process_memory_is_too_doubtful(memory, unparsed_bytes))
		return NULL;

	struct class_counts *counts = g_new0(struct class_counts, 1);

	FOR_EACH_BLOCK(block, listing.blocks) {
		const uint64_t size = block.range.end - block.range.start;

		counts->blocks[block_class(size)]++;
		counts->bytes[block_class(size)] += size;
	}
	return counts;
}
