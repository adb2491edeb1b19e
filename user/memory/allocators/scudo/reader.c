#include "memory/allocators/reader.h"

#include "memory/allocators/scudo/scudo.h"
#include "memory/allocators/word_search.h"

/* The records of all regions are in one array. */
#define MAX_ARRAY_BYTES (64 * KIB)

struct scudo_search {
	struct scudo_reading reading;
	GArray *regions;
};

static const struct scudo_region *region_at(const GArray *regions, size_t index)
{
	return &g_array_index(regions, struct scudo_region, index);
}

static void try_records(void *context, uint64_t address, const uint64_t *words)
{
	struct scudo_search *search = context;
	GArray *regions = search->regions;
	struct scudo_region region;

	if (!words[0])
		return;
	scudo_try_guarded_pool(&search->reading, words);
	if (!scudo_parse_region(search->reading.memory, address, words, &region))
		return;
	if (regions->len && address - region_at(regions, 0)->record_address > MAX_ARRAY_BYTES) {
		/* One region is for scudo's own lists, so a lone one is something else. */
		if (regions->len > 1)
			return;
		g_array_set_size(regions, 0);
	}
	if (!regions->len || region_at(regions, regions->len - 1)->start != region.start)
		g_array_append_val(regions, region);
}

static enum heap_obstacle list(struct process_memory *memory, struct heap_listing *listing)
{
	g_autoptr(GArray) regions = g_array_new(false, false, sizeof(struct scudo_region));
	struct scudo_search search = { { .memory = memory, .listing = listing }, regions };
	struct scudo_reading *reading = &search.reading;

	word_search_statics(memory, try_records, &search);
	if (regions->len < 2 || !scudo_list_primary(reading, regions))
		return HEAP_OBSTACLE_LAYOUT;

	const uint64_t start = region_at(regions, 0)->record_address;
	const uint64_t end =
		scudo_list_secondary(reading, region_at(regions, regions->len - 1)->record_address);

	ranges_add(listing->records, start, end - start);
	listing->mallinfo = (struct mallinfo_figures){
		.arena = figure_of(reading->primary_bytes),
		.uordblks = figure_of(reading->primary_used_bytes),
		.fordblks = figure_of(reading->primary_bytes - reading->primary_used_bytes),
		.hblkhd = figure_of(reading->secondary_bytes),
	};
	return memory->has_stopped ? HEAP_OBSTACLE_TIME : HEAP_OBSTACLE_NONE;
}

const struct allocator_reader scudo_reader = { ALLOCATOR_SCUDO, .list = list };
