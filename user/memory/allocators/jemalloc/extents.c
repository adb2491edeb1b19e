/* Reads the records of jemalloc's extents, and the bitmaps of its slabs. */
#include "memory/allocators/jemalloc/heap.h"
#include "memory/allocators/jemalloc/tree.h"

#define SLAB_FLAG (1 << 12)
#define BITMAP_OFFSET 64
/* For blocks of 8 bytes on a page of 64 KiB. */
#define MAX_SLAB_BLOCKS 8192
#define METADATA_ALIGNMENT (2 * MIB)
/* Each covers a GiB of addresses or more, or 128 MiB in a deep tree. */
#define MAX_LEAVES 8192
#define MAX_ATTEMPTS 3

enum extent_state {
	STATE_ACTIVE,
	STATE_DIRTY,
	STATE_MUZZY,
	STATE_RETAINED
};

/* Where the fields lie in a record's first word. The count of free blocks follows the class. */
static const struct {
	unsigned state_shift;
	unsigned class_shift;
} layouts[] = { [JEMALLOC_5_2] = { 16, 18 }, [JEMALLOC_5_3] = { 17, CLASS_SHIFT_IN_5_3 } };

struct record {
	struct extent extent;
	enum extent_state state;
	uint64_t free_count;
};

struct slab {
	uint64_t block_count;
	uint64_t free[MAX_SLAB_BLOCKS / 64];
};

static uint64_t page_bytes(const struct jemalloc_heap *heap)
{
	return UINT64_C(1) << heap->map.page_shift;
}

static struct record read_record(struct jemalloc_heap *heap, enum jemalloc_version version,
				 uint64_t address)
{
	const unsigned class_shift = layouts[version].class_shift;
	const uint64_t bits = word_cache_word(&heap->words, address);

	return (struct record){
		.extent = { .record = address,
			    .address = word_cache_word(&heap->words, address + 8),
			    .bytes = round_down(word_cache_word(&heap->words, address + 16),
						page_bytes(heap)),
			    .size_class = bits >> class_shift,
			    .is_slab = bits & SLAB_FLAG },
		.state = bits % (1 << class_shift) >> layouts[version].state_shift,
		.free_count = (bits >> class_shift >> 8) % (page_bytes(heap) / 4),
	};
}

/* A free extent may keep its last class, or have one past the end of the table. */
static bool is_in_use(const struct jemalloc_heap *heap, const struct record *record)
{
	return record->state == STATE_ACTIVE && heap->class_sizes[record->extent.size_class];
}

static bool fits_its_class(const struct jemalloc_heap *heap, const struct extent *extent)
{
	const uint64_t size = heap->class_sizes[extent->size_class];

	return extent->is_slab
		       ? extent->bytes % size == 0 && extent->bytes / size <= MAX_SLAB_BLOCKS
		       : size / 2 < extent->bytes;
}

static bool starts_at(const struct jemalloc_heap *heap, const struct record *record, uint64_t page)
{
	const struct extent *extent = &record->extent;

	return round_down(extent->address, extent->is_slab ? 1 : page_bytes(heap)) == page &&
	       extent->bytes && smaps_cover(&heap->memory->smaps, page, extent->bytes) &&
	       (!is_in_use(heap, record) || fits_its_class(heap, extent));
}

/* An entry of the tree repeats its record's class, and only one layout gives that class. */
static enum jemalloc_version version_from(struct jemalloc_heap *heap, uint64_t place,
					  uint64_t entry)
{
	const uint64_t size_class = heap->map.is_deep
					    ? word_cache_word(&heap->words, place + WORD_BYTES) >>
						      SIZE_MAP_DEEP_CLASS_SHIFT
					    : entry >> SIZE_MAP_ADDRESS_BITS;

	for (enum jemalloc_version version = JEMALLOC_5_2; version <= JEMALLOC_5_3; version++) {
		const struct record record =
			read_record(heap, version, jemalloc_entry_record(entry));

		if (size_class && record.extent.size_class == size_class &&
		    is_in_use(heap, &record) && fits_its_class(heap, &record.extent))
			return version;
	}
	return JEMALLOC_UNKNOWN;
}

static enum jemalloc_version find_version(struct jemalloc_heap *heap)
{
	FOR_EACH(const struct address_range, leaf, heap->leaves) {
		struct word_scan entries = { .left = *leaf };

		while (jemalloc_next_entry(heap->memory, &heap->map, &entries)) {
			const enum jemalloc_version version =
				version_from(heap, entries.address, entries.word);

			if (version)
				return version;
		}
	}
	return JEMALLOC_UNKNOWN;
}

static void note_extent(struct jemalloc_heap *heap, const struct record *record)
{
	const struct extent *extent = &record->extent;

	if (record->state != STATE_RETAINED)
		heap->kept_bytes += extent->bytes;
	if (!is_in_use(heap, record))
		return;
	g_array_append_val(heap->extents, *extent);
	if (!extent->is_slab &&
	    (extent->address % page_bytes(heap) ||
	     extent->bytes == heap->class_sizes[extent->size_class] + page_bytes(heap)))
		heap->large_padding = page_bytes(heap);
}

/* `known_end` is where the last extent ended, which may be in another leaf. */
static void walk_leaf(struct jemalloc_heap *heap, struct address_range leaf, uint64_t first_page,
		      uint64_t *known_end)
{
	struct word_scan entries = { .left = leaf };

	while (jemalloc_next_entry(heap->memory, &heap->map, &entries)) {
		const uint64_t index =
			(entries.address - leaf.start) / size_map_entry_bytes(&heap->map);
		const uint64_t page = (first_page + index) << heap->map.page_shift;

		if (page < *known_end)
			continue;

		const struct record record =
			read_record(heap, heap->version, jemalloc_entry_record(entries.word));

		if (starts_at(heap, &record, page)) {
			*known_end = page + record.extent.bytes;
			ranges_add(heap->listing->heap, page, record.extent.bytes);
			note_extent(heap, &record);
		} else {
			ranges_add(heap->listing->unparsed, page, page_bytes(heap));
		}
	}
}

/* Each arena maps blocks for its metadata. Their headers tell their size and their unused end. */
static void find_metadata(struct jemalloc_heap *heap)
{
	const struct page_table *pages = &heap->memory->pages;
	struct {
		uint64_t bytes, next, bits, unused, unused_bytes;
	} header;

	for (const struct page_run *run = pages->runs; run < pages->runs + pages->run_count; run++)
		for (uint64_t block = round_up(run->range.start, METADATA_ALIGNMENT);
		     block < run->range.end; block += METADATA_ALIGNMENT)
			if (!ranges_contain(heap->listing->heap, block) &&
			    process_memory_read(heap->memory, block, &header, sizeof(header)) &&
			    header.bytes % METADATA_ALIGNMENT == 0 &&
			    header.unused_bytes < header.bytes &&
			    header.unused + header.unused_bytes == block + header.bytes &&
			    smaps_cover(&heap->memory->smaps, block, header.bytes))
				ranges_add(heap->metadata, block, header.bytes);
	ranges_merge(heap->metadata);
}

static void read_class_sizes(struct jemalloc_heap *heap)
{
	for (size_t i = 0; i < CLASS_COUNT; i++) {
		const uint64_t size =
			word_cache_word(&heap->words, heap->map.class_sizes + i * WORD_BYTES);

		if (size >= ADDRESS_LIMIT || size % WORD_BYTES ||
		    (i && size <= heap->class_sizes[i - 1]))
			return;
		heap->class_sizes[i] = size;
	}
}

/* Lists the leaves under the root or a node. `path` has the indexes that lead there. */
static bool find_leaves(struct jemalloc_heap *heap, uint64_t node, uint64_t path, bool holds_leaves,
			GArray *first_pages)
{
	const uint64_t bits = size_map_level_bits(&heap->map);
	struct word_scan children = { .left = { node, node + jemalloc_node_bytes(&heap->map) } };

	while (word_scan_next(heap->memory, &children)) {
		const uint64_t child = children.word;
		const uint64_t child_path = path << bits | (children.address - node) / WORD_BYTES;
		const struct address_range leaf = { child,
						    child + jemalloc_leaf_bytes(&heap->map) };
		const uint64_t first_page = child_path << bits;

		if (child % RECORD_ALIGNMENT || child >= ADDRESS_LIMIT ||
		    heap->leaves->len == MAX_LEAVES)
			return false;
		if (holds_leaves) {
			g_array_append_val(heap->leaves, leaf);
			g_array_append_val(first_pages, first_page);
		} else if (!find_leaves(heap, child, child_path, true, first_pages)) {
			return false;
		}
	}
	return true;
}

enum heap_obstacle jemalloc_find_extents(struct jemalloc_heap *heap)
{
	g_autoptr(GArray) first_pages = g_array_new(false, false, sizeof(uint64_t));
	uint64_t known_end = 0;

	if (!find_leaves(heap, heap->map.root, 0, !heap->map.is_deep, first_pages))
		return HEAP_OBSTACLE_UNSTEADY;
	read_class_sizes(heap);
	heap->version = find_version(heap);
	if (!heap->version)
		return HEAP_OBSTACLE_LAYOUT;
	for (guint i = 0; i < heap->leaves->len; i++)
		walk_leaf(heap, g_array_index(heap->leaves, struct address_range, i),
			  g_array_index(first_pages, uint64_t, i), &known_end);
	if (heap->memory->met_swap)
		return HEAP_OBSTACLE_SWAPPED;
	ranges_merge(heap->listing->heap);
	find_metadata(heap);
	return heap->metadata->len ? HEAP_OBSTACLE_NONE : HEAP_OBSTACLE_LAYOUT;
}

enum slab_reading {
	SLAB_READ,
	SLAB_GONE,
	SLAB_TORN
};

/* A large block is read as a slab of one block. */
static enum slab_reading read_slab(struct jemalloc_heap *heap, const struct extent *extent,
				   struct slab *slab)
{
	const struct record now = read_record(heap, heap->version, extent->record);
	uint64_t free_count = 0;

	slab->block_count =
		extent->is_slab ? extent->bytes / heap->class_sizes[extent->size_class] : 1;
	slab->free[0] = 0;
	if (now.state != STATE_ACTIVE || now.extent.address != extent->address ||
	    now.extent.size_class != extent->size_class || now.extent.is_slab != extent->is_slab)
		return SLAB_GONE;
	if (!extent->is_slab)
		return SLAB_READ;

	for (uint64_t i = 0; i * 64 < slab->block_count; i++) {
		slab->free[i] = word_cache_word(&heap->words,
						extent->record + BITMAP_OFFSET + i * WORD_BYTES);
		free_count += __builtin_popcountll(slab->free[i]);
	}
	return free_count == now.free_count ? SLAB_READ : SLAB_TORN;
}

static enum slab_reading read_steady_slab(struct jemalloc_heap *heap, const struct extent *extent,
					  struct slab *slab)
{
	enum slab_reading reading = read_slab(heap, extent, slab);

	for (int i = 1; i < MAX_ATTEMPTS && reading == SLAB_TORN; i++) {
		word_cache_forget(&heap->words, extent->record);
		word_cache_forget(&heap->words,
				  extent->record + BITMAP_OFFSET + slab->block_count / 8);
		reading = read_slab(heap, extent, slab);
	}
	return reading;
}

static bool is_free(const struct slab *slab, uint64_t index)
{
	return slab->free[index / 64] >> index % 64 & 1;
}

/* Since 5.3.1 a large block may be smaller than its class. */
static uint64_t block_bytes(const struct jemalloc_heap *heap, const struct extent *extent)
{
	const uint64_t size = heap->class_sizes[extent->size_class];

	return extent->is_slab ? size : MIN(size, extent->bytes - heap->large_padding);
}

void jemalloc_add_blocks(struct jemalloc_heap *heap, const struct extent *extent)
{
	const uint64_t size = block_bytes(heap, extent);
	struct slab slab;
	const enum slab_reading reading = read_steady_slab(heap, extent, &slab);

	heap->listing->is_exact &= reading == SLAB_READ;
	if (reading == SLAB_TORN)
		ranges_add(heap->listing->doubtful, extent->address, extent->bytes);
	for (uint64_t i = 0; reading != SLAB_GONE && i < slab.block_count; i++)
		if (reading == SLAB_TORN || !is_free(&slab, i))
			block_set_add(heap->listing->blocks, extent->address + i * size, size);
	if (!extent->is_slab)
		heap_listing_add_handle(heap->listing, extent->record, BITMAP_OFFSET,
					extent->address);
}

void jemalloc_remove_returned_blocks(struct jemalloc_heap *heap, const struct extent *extent)
{
	const uint64_t size = block_bytes(heap, extent);
	struct slab slab;
	const enum slab_reading reading = read_steady_slab(heap, extent, &slab);

	if (reading == SLAB_TORN)
		ranges_add(heap->listing->doubtful, extent->address, extent->bytes);
	for (uint64_t i = 0; reading != SLAB_TORN && i < slab.block_count; i++)
		if (reading == SLAB_GONE || is_free(&slab, i))
			block_set_remove(heap->listing->blocks, extent->address + i * size);
}
