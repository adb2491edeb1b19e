/*
 * A pool has blocks of one size, behind a header. The table of pools has no symbol in most builds,
 * so each resident page at a pool's alignment is tried. A header's fields must agree with each
 * other.
 */
#include "memory/allocators/python_pools.h"

#include "target/allocator.h"

#define SIZE_STEP 16
#define SIZE_CLASSES 32
#define MAX_POOL_BYTES (16 * KIB)
#define MAX_ATTEMPTS 4

struct pool_header {
	uint32_t used_blocks;
	uint32_t padding;
	uint64_t first_free;
	uint64_t next_pool;
	uint64_t previous_pool;
	uint32_t arena;
	uint32_t size_class;
	uint32_t next_offset; /* of the first block that has never been on the free list */
	uint32_t max_next_offset;
};

struct pool {
	struct address_range range;
	struct pool_header header;
	uint64_t block_bytes;
	uint64_t block_count; /* used or on the free list */
	bool is_free[MAX_POOL_BYTES / SIZE_STEP];
};

const struct code_mapping *python_code_of(struct process_memory *memory)
{
	const GArray *files = process_memory_files(memory)->code;

	FOR_EACH(const struct code_mapping, code, files) {
		const struct python_interpreter *python =
			code->object ? object_traits(code->object)->python : NULL;

		if (python && python->version)
			return code;
	}
	return NULL;
}

static uint64_t first_block(const struct pool *pool)
{
	return pool->range.start + sizeof(pool->header);
}

static bool read_header(struct process_memory *memory, struct pool *pool)
{
	const struct pool_header *header = &pool->header;
	const uint64_t pool_bytes = pool->range.end - pool->range.start;

	if (!process_memory_read(memory, pool->range.start, &pool->header, sizeof(*header)) ||
	    header->size_class >= SIZE_CLASSES || header->next_offset <= sizeof(*header) ||
	    header->next_offset > pool_bytes)
		return false;
	pool->block_bytes = (header->size_class + UINT64_C(1)) * SIZE_STEP;
	pool->block_count = (header->next_offset - sizeof(*header)) / pool->block_bytes;
	return header->max_next_offset == pool_bytes - pool->block_bytes &&
	       (header->next_offset - sizeof(*header)) % pool->block_bytes == 0 &&
	       /* A copy of a pool has the links of the original. A full pool has none to tell by.
		*/
	       (!header->first_free || header->first_free - pool->range.start < pool_bytes);
}

/* Whether the list ends, with just the blocks that the header does not count as used. */
static bool read_free_list(struct process_memory *memory, struct pool *pool)
{
	const uint64_t page_bytes = MIN(memory->pages.page_bytes, MAX_POOL_BYTES);
	uint64_t words[MAX_POOL_BYTES / WORD_BYTES];
	uint64_t count = 0, link = pool->header.first_free;

	memset(pool->is_free, false, pool->block_count);
	for (uint64_t at = 0; link && at < pool->header.next_offset; at += page_bytes) {
		const uint64_t size = MIN(page_bytes, pool->header.next_offset - at);

		/* Nothing has been written to the end of the last block, if its page is absent. */
		if (!process_memory_read(memory, pool->range.start + at, &words[at / WORD_BYTES],
					 size))
			memset(&words[at / WORD_BYTES], 0, size);
	}
	for (; link; link = words[(link - pool->range.start) / WORD_BYTES], count++) {
		const uint64_t index = (link - first_block(pool)) / pool->block_bytes;

		if (index >= pool->block_count || (link - first_block(pool)) % pool->block_bytes ||
		    pool->is_free[index])
			return false;
		pool->is_free[index] = true;
	}
	return count + pool->header.used_blocks == pool->block_count;
}

static void list_pool(struct process_memory *memory, struct pool *pool,
		      struct heap_listing *listing, GArray *heap)
{
	const uint64_t pool_bytes = pool->range.end - pool->range.start;
	bool is_sound = false;

	for (int attempt = 0; attempt < MAX_ATTEMPTS && !is_sound; attempt++) {
		if (!read_header(memory, pool))
			return;
		is_sound = read_free_list(memory, pool);
	}
	/* The pool is damaged, or changes too fast. */
	if (!is_sound)
		ranges_add(listing->doubtful, pool->range.start, pool_bytes);
	ranges_add(heap, pool->range.start, pool_bytes);
	for (uint64_t i = 0; i < pool->block_count; i++)
		if (!is_sound || !pool->is_free[i])
			block_set_add(listing->blocks, first_block(pool) + i * pool->block_bytes,
				      pool->block_bytes);
}

static bool overlaps(const GArray *ranges, struct address_range range)
{
	const struct address_range *next = ranges_from(ranges, range.start);

	return next && next->start < range.end;
}

void python_pools_list(struct process_memory *memory, uint64_t pool_bytes,
		       struct heap_listing *listing)
{
	const struct page_table *pages = &memory->pages;
	g_autoptr(GArray) heap = ranges_new();
	struct pool pool;

	g_assert(pool_bytes <= MAX_POOL_BYTES);
	for (const struct page_run *run = pages->runs; run < pages->runs + pages->run_count;
	     run++) {
		const struct area *area = smaps_find(&memory->smaps, run->range.start);

		for (uint64_t at = round_up(run->range.start, pool_bytes);
		     area && !area->mapping.inode && at < run->range.end && !memory->has_stopped;
		     at += pool_bytes) {
			pool.range = (struct address_range){ at, at + pool_bytes };
			if (pool.range.end <= area->mapping.end &&
			    !overlaps(listing->heap, pool.range))
				list_pool(memory, &pool, listing, heap);
		}
	}
	g_array_append_vals(listing->heap, heap->data, heap->len);
	heap_listing_finish(listing);
}
