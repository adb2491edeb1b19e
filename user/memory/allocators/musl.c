/*
 * mallocng, the allocator of musl from 1.2.1. It hands out the slots of groups. Each group has a
 * record with masks of its free slots, and those records lie apart, in a list of pages.
 */
#include "base/each.h"
#include "memory/allocators/reader.h"
#include "memory/allocators/word_scan.h"
#include "memory/word_cache.h"

#define UNIT_BYTES UINT64_C(16)
/* Just before each slot, and before each block. */
#define HEADER_BYTES 4
/* The size of a page of records, and the unit of a mapping's length, on any machine. */
#define AREA_BYTES UINT64_C(4096)
/* The class of a block that has a mapping of its own. */
#define MMAPPED_CLASS 63
#define CONTEXT_BYTES_AFTER_AREAS 872

/* The top three bits of a header's tag are the number of spare bytes after the block, or these. */
enum {
	TAG_SPARE_IN_FOOTER = 5,
	TAG_GROUP = 6, /* the slot holds a smaller group */
	TAG_MOVED = 7, /* the block starts later in the slot */
};

#define FREED_TAG 255

static const uint16_t class_units[] = {
	1,   2,	  3,   4,    5,	   6,	 7,    8,    9,	   10,	 12,   15,   18,   20,	 25,   31,
	36,  42,  50,  63,   72,   84,	 102,  127,  146,  170,	 204,  255,  292,  340,	 409,  511,
	584, 682, 818, 1023, 1169, 1364, 1637, 2047, 2340, 2730, 3276, 4095, 4680, 5460, 6552, 8191,
};

/* struct meta */
struct group_record {
	uint64_t previous, next;
	uint64_t start; /* of the group, whose first unit points back to the record */
	uint32_t available_mask, freed_mask;
	uint64_t last_slot : 5;
	uint64_t is_freeable : 1;
	uint64_t size_class : 6;
	uint64_t mapping_units : 52; /* 0 for a group inside a slot, or in a library's spare data */
};

#define RECORDS_PER_AREA 101

/* struct meta_area */
struct record_area {
	uint64_t secret;
	uint64_t next;
	uint32_t count;
	struct group_record records[RECORDS_PER_AREA];
};

struct group {
	uint64_t start;
	uint64_t record_address;
	struct group_record record;
};

/* The eight bytes before a slot or a block. */
struct slot_header {
	uint32_t wide; /* the footer of the slot before, or a long offset */
	uint8_t has_long_offset;
	uint8_t tag; /* the low five bits are the slot's number */
	uint16_t offset_units;
};

struct musl_heap {
	struct process_memory *memory;
	struct heap_listing *listing;
	struct word_cache cache;
	uint64_t secret;
	uint64_t first_area;
	uint64_t group_bytes, used_bytes, mmapped_bytes;
};

/* The context starts with a secret that each area repeats. Some machines add a word after it. */
static bool try_context(struct musl_heap *heap, uint64_t at, uint64_t first_area)
{
	const uint64_t has_started_address = at - 6 * sizeof(uint64_t);
	struct record_area area;

	if ((uint32_t)word_cache_word(&heap->cache, has_started_address) != 1 ||
	    !process_memory_read(heap->memory, first_area, &area, sizeof(area)) ||
	    area.count != RECORDS_PER_AREA || !area.secret)
		return false;
	for (int words = 1; words <= 2; words++) {
		const uint64_t context = has_started_address - words * sizeof(uint64_t);

		if (word_cache_word(&heap->cache, context) != area.secret)
			continue;
		heap->secret = area.secret;
		heap->first_area = first_area;
		ranges_add(heap->listing->records, context,
			   at - context + CONTEXT_BYTES_AFTER_AREAS);
		return true;
	}
	return false;
}

static bool find_context(struct musl_heap *heap)
{
	g_autoptr(GArray) statics = static_data_find(&heap->memory->smaps, 0);

	FOR_EACH(const struct address_range, range, statics)
		for (struct word_scan scan = { .left = *range };
		     word_scan_next(heap->memory, &scan);)
			if (scan.word % AREA_BYTES == 0 &&
			    try_context(heap, scan.address, scan.word))
				return true;
	return false;
}

/* Fails if an area is missing, since nothing else tells of its groups. */
static bool read_groups(struct musl_heap *heap, GArray *groups)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	struct record_area area;

	for (uint64_t address = heap->first_area; address; address = area.next) {
		if (address % AREA_BYTES || !g_hash_table_add(seen, GSIZE_TO_POINTER(address)) ||
		    !process_memory_read(heap->memory, address, &area, sizeof(area)) ||
		    area.secret != heap->secret)
			return false;
		ranges_add(heap->listing->records, address, AREA_BYTES);
		for (size_t i = 0; i < RECORDS_PER_AREA; i++) {
			const struct group group = { area.records[i].start,
						     address +
							     offsetof(struct record_area, records) +
							     i * sizeof(struct group_record),
						     area.records[i] };

			if (group.start)
				g_array_append_val(groups, group);
		}
	}
	return true;
}

static uint64_t mapping_bytes(const struct group_record *record)
{
	return (uint64_t)record->mapping_units * AREA_BYTES;
}

/* 0 if the record makes no sense. */
static uint64_t slot_bytes(const struct group_record *record)
{
	if (!record->last_slot && record->mapping_units)
		return mapping_bytes(record) - UNIT_BYTES;
	return record->size_class < G_N_ELEMENTS(class_units)
		       ? class_units[record->size_class] * UNIT_BYTES
		       : 0;
}

static bool is_slot_used(const struct group_record *record, unsigned slot)
{
	return !((record->available_mask | record->freed_mask) >> slot & 1);
}

/* Tells damage from a slot that has been freed since its record was read. */
static bool is_still_used(struct musl_heap *heap, const struct group *group, unsigned slot)
{
	struct group_record now;

	heap->listing->is_exact = false;
	return process_memory_read(heap->memory, group->record_address, &now, sizeof(now)) &&
	       now.start == group->start && is_slot_used(&now, slot);
}

static bool read_header(struct musl_heap *heap, uint64_t address, struct slot_header *header)
{
	struct word_pair pair;

	if (!word_cache_read(&heap->cache, address - UNIT_BYTES, &pair))
		return false;
	memcpy(header, &pair.second, sizeof(*header));
	return true;
}

/* For an alignment beyond 1 MiB, the offset at the slot's start has lost its upper bits. */
static bool find_block(struct musl_heap *heap, const struct group *group, struct address_range slot,
		       uint64_t *block, struct slot_header *header)
{
	*block = slot.start;
	if (!read_header(heap, slot.start, header))
		return false;
	if (header->tag == TAG_MOVED << 5)
		*block += header->offset_units * UNIT_BYTES;
	for (; *block < slot.end; *block += (UINT16_MAX + 1) * UNIT_BYTES)
		if (read_header(heap, *block, header) &&
		    (header->tag == FREED_TAG ||
		     (header->has_long_offset ? header->wide : header->offset_units) ==
			     (*block - group->start) / UNIT_BYTES - 1) &&
		    header->tag != TAG_MOVED << 5)
			return true;
	return false;
}

/* Fails if the slot's headers make no sense. */
static bool list_slot(struct musl_heap *heap, const struct group *group, unsigned number,
		      struct address_range slot)
{
	struct slot_header header, next;
	uint64_t block;

	if (!find_block(heap, group, slot, &block, &header))
		return false;
	if (header.tag == FREED_TAG) {
		heap->listing->is_exact = false;
		return true;
	}

	uint64_t spare_bytes = header.tag >> 5;

	if (header.tag % 32 != number || spare_bytes == TAG_MOVED)
		return false;
	if (spare_bytes == TAG_GROUP)
		return true;
	if (spare_bytes == TAG_SPARE_IN_FOOTER) {
		if (!read_header(heap, slot.end, &next) || next.wide < TAG_SPARE_IN_FOOTER)
			return false;
		spare_bytes = next.wide;
	}
	if (group->record.size_class != MMAPPED_CLASS)
		heap->used_bytes += slot.end - slot.start;
	return spare_bytes <= slot.end - HEADER_BYTES - block &&
	       block_set_add(heap->listing->blocks, block,
			     slot.end - HEADER_BYTES - block - spare_bytes);
}

static void list_group(struct musl_heap *heap, const struct group *group)
{
	const struct group_record *record = &group->record;
	const uint64_t stride = slot_bytes(record);
	const uint64_t needed_bytes = UNIT_BYTES + stride * (record->last_slot + 1);
	const uint64_t bytes = mapping_bytes(record) ?: needed_bytes;
	const bool is_mapped = stride && group->start % UNIT_BYTES == 0 && bytes < ADDRESS_LIMIT &&
			       needed_bytes <= bytes &&
			       smaps_cover(&heap->memory->smaps, group->start, bytes);

	if (!is_mapped) {
		heap->listing->is_exact = false;
		return;
	}
	if (word_cache_word(&heap->cache, group->start) != group->record_address) {
		for (unsigned i = 0; i <= record->last_slot; i++)
			if (is_slot_used(record, i) && is_still_used(heap, group, i))
				ranges_add(heap->listing->unparsed,
					   group->start + UNIT_BYTES + i * stride, stride);
		return;
	}
	/* Any other group lies in a slot of one that is counted. */
	if (record->mapping_units || !record->is_freeable) {
		ranges_add(heap->listing->heap, group->start, bytes);
		*(record->size_class == MMAPPED_CLASS ? &heap->mmapped_bytes
						      : &heap->group_bytes) += bytes;
	}
	for (unsigned i = 0; i <= record->last_slot; i++) {
		const uint64_t start = group->start + UNIT_BYTES + i * stride;

		if (is_slot_used(record, i) &&
		    !list_slot(heap, group, i, (struct address_range){ start, start + stride }) &&
		    is_still_used(heap, group, i))
			ranges_add(heap->listing->unparsed, start, stride);
	}
}

DEFINE_SMALLEST_FIRST(lowest_first, struct group, start)

static enum heap_obstacle list_heap(struct musl_heap *heap)
{
	g_autoptr(GArray) groups = g_array_new(false, false, sizeof(struct group));

	if (!find_context(heap))
		return HEAP_OBSTACLE_LAYOUT;
	if (!read_groups(heap, groups))
		return heap->memory->met_swap ? HEAP_OBSTACLE_SWAPPED : HEAP_OBSTACLE_UNSTEADY;
	/* In this order each page is read once, and many at a time. */
	g_array_sort(groups, lowest_first);
	FOR_EACH(const struct group, group, groups)
		list_group(heap, group);

	const uint64_t used_bytes = MIN(heap->used_bytes, heap->group_bytes);

	heap->listing->mallinfo = (struct mallinfo_figures){
		.arena = figure_of(heap->group_bytes),
		.uordblks = figure_of(used_bytes),
		.fordblks = figure_of(heap->group_bytes - used_bytes),
		.hblkhd = figure_of(heap->mmapped_bytes),
	};
	return HEAP_OBSTACLE_NONE;
}

static enum heap_obstacle list(struct process_memory *memory, struct heap_listing *listing)
{
	struct musl_heap heap = { .memory = memory,
				  .listing = listing,
				  .cache = { .memory = memory } };

	word_cache_reset(&heap.cache, false);

	const enum heap_obstacle obstacle = list_heap(&heap);

	word_cache_clear(&heap.cache);
	return obstacle;
}

const struct allocator_reader musl_reader = { ALLOCATOR_MUSL, .list = list };
