#include "memory/allocators/glibc/arena.h"

#include "base/units.h"

#define WORD_BITS 64
/* What a trim leaves of a free chunk: its header and four links. */
#define KEPT_BY_TRIM_BYTES 48

/* A heap lies on a multiple of its largest size, which with huge pages is that of four. */
static const uint64_t heap_alignments[] = { GLIBC_HEAP_BYTES, 8 * MIB, 128 * MIB, 2 * GIB,
					    4 * GIB };

/* The start of glibc's heap_info. */
struct heap_header {
	uint64_t arena;
	uint64_t previous;
	uint64_t size;
	uint64_t accessible_size;
};

bool arena_is_main(const struct arena *arena)
{
	return arena->address == g_array_index(arena->glibc->arenas, uint64_t, 0);
}

void arena_add_heap(struct arena *arena, struct arena_heap heap)
{
	const size_t bits = (heap.range.end - heap.range.start) / CHUNK_ALIGNMENT;
	guint index = 0;

	while (index < arena->heaps->len &&
	       g_array_index(arena->heaps, struct arena_heap, index).range.start < heap.range.start)
		index++;
	heap.free_bits = g_new0(uint64_t, bits / WORD_BITS);
	g_array_insert_val(arena->heaps, index, heap);
}

/* Where the top chunk's header says that it ends; 0 while a growing thread has yet to write it. */
static uint64_t stated_top_end(const struct arena *arena)
{
	struct word_pair header;

	if (!process_memory_read(arena->memory, arena->state.body.top, &header, sizeof(header)) ||
	    !header.second)
		return 0;
	return arena->state.body.top + (header.second & ~CHUNK_FLAGS);
}

/* The end of the mapping at an address, and of those that adjoin it; 0 if there is none. */
static uint64_t end_of_mappings(const struct smaps *smaps, uint64_t address)
{
	uint64_t end = 0;

	for (const struct area *area; (area = smaps_find(smaps, end ?: address));)
		end = area->mapping.end;
	return end;
}

static bool locate_main_heap(struct arena *arena)
{
	const struct arena_body *body = &arena->state.body;
	const uint64_t page_bytes = arena->memory->pages.page_bytes;
	const uint64_t stated_end = stated_top_end(arena);
	const uint64_t start = arena->glibc->sbrk_base ?: stated_end - body->system_bytes;
	const uint64_t end = start + body->system_bytes;
	const uint64_t mapped_end = end_of_mappings(&arena->memory->smaps, start);

	if (arena->state.head.flags & ARENA_NOT_CONTIGUOUS) {
		arena->top_end = stated_end;
		return stated_end > body->top && stated_end - body->top <= body->system_bytes;
	}
	if (!mapped_end || body->top < start || body->top >= end || end % page_bytes)
		return false;
	/* The mapping or the top chunk must bear the size out, unless the heap is growing now. */
	if (end != mapped_end && ((stated_end && stated_end != end) || end > mapped_end + GIB))
		return false;
	arena->top_end = end;
	arena_add_heap(arena, (struct arena_heap){ .range = { round_down(start, page_bytes), end },
						   .first_chunk = round_up(start, CHUNK_ALIGNMENT),
						   .accessible_end = end });
	return true;
}

static bool read_heap_header(const struct arena *arena, uint64_t start, uint64_t alignment,
			     struct heap_header *header)
{
	return start % alignment == 0 &&
	       process_memory_read(arena->memory, start, header, sizeof(*header)) &&
	       header->arena == arena->address && header->size && header->size <= alignment &&
	       header->accessible_size <= alignment &&
	       header->size % arena->memory->pages.page_bytes == 0;
}

/* Each heap names the one before it. The arena itself lies in the first, after the header. */
static bool follow_heaps(struct arena *arena, uint64_t alignment)
{
	const struct arena_body *body = &arena->state.body;
	const uint64_t header_bytes = arena->address % arena->memory->pages.page_bytes;
	const uint64_t arena_end = arena->address + arena->glibc->head_bytes + sizeof(*body);
	struct heap_header header;
	uint64_t total = 0;

	for (uint64_t start = round_down(body->top, alignment); start; start = header.previous) {
		if (!read_heap_header(arena, start, alignment, &header) ||
		    (!total && body->top >= start + header.size) || arena_find_heap(arena, start))
			return false;
		if (!total)
			arena->top_end = start + header.size;
		total += header.size;
		arena_add_heap(arena,
			       (struct arena_heap){
				       .range = { start, start + header.size },
				       .first_chunk = header.previous ? start + header_bytes
								      : round_up(arena_end,
										 CHUNK_ALIGNMENT),
				       .accessible_end =
					       start + MAX(header.size, header.accessible_size) });
	}
	/* If the top heap has grown or shrunk since we read the arena, its own size is later. */
	arena->is_exact &= total == body->system_bytes;
	arena->state.body.system_bytes = total;
	return arena_find_heap(arena, arena->address);
}

static bool locate_heaps(struct arena *arena)
{
	if (arena_is_main(arena))
		return !arena->state.body.system_bytes || locate_main_heap(arena);
	for (size_t i = 0; i < G_N_ELEMENTS(heap_alignments); i++) {
		if (follow_heaps(arena, heap_alignments[i]))
			return true;
		g_array_set_size(arena->heaps, 0);
	}
	return false;
}

static void clear_heap(void *heap)
{
	g_free(((struct arena_heap *)heap)->free_bits);
}

bool arena_load(struct arena *arena)
{
	arena_clear(arena);
	arena->heaps = g_array_new(false, false, sizeof(struct arena_heap));
	g_array_set_clear_func(arena->heaps, clear_heap);
	arena->free_bytes = 0;
	arena->is_exact = true;
	word_cache_reset(arena->cache, true);
	return glibc_read_arena(arena->memory, arena->glibc, arena->address, &arena->state) &&
	       arena->state.body.top % sizeof(uint64_t) == 0 && locate_heaps(arena);
}

void arena_clear(struct arena *arena)
{
	g_clear_pointer(&arena->heaps, g_array_unref);
}

bool arena_is_unchanged(const struct arena *arena)
{
	struct arena_state now;

	return !arena->state.head.lock &&
	       glibc_read_arena(arena->memory, arena->glibc, arena->address, &now) &&
	       !memcmp(&now, &arena->state, sizeof(now));
}

struct arena_heap *arena_find_heap(const struct arena *arena, uint64_t address)
{
	struct arena_heap *low = (struct arena_heap *)arena->heaps->data;

	if (!arena->heaps->len)
		return NULL;
	for (size_t count = arena->heaps->len; count > 1; count -= count / 2)
		if (low[count / 2].range.start <= address)
			low += count / 2;
	return low->range.start <= address && address < low->range.end ? low : NULL;
}

static size_t bit_of(const struct arena_heap *heap, uint64_t address)
{
	return (address - heap->range.start) / CHUNK_ALIGNMENT;
}

bool arena_mark_free(struct arena *arena, uint64_t chunk, uint64_t size)
{
	const struct arena_heap *heap = arena_find_heap(arena, chunk);
	uint64_t marked_before = 0;

	if (!arena->heaps->len)
		return !__builtin_add_overflow(arena->free_bytes, size, &arena->free_bytes) &&
		       arena->free_bytes <= arena->state.body.system_bytes;
	if (!heap || chunk < heap->first_chunk || size > heap->range.end - chunk)
		return false;
	for (size_t bit = bit_of(heap, chunk), end = bit_of(heap, chunk + size); bit < end;) {
		const size_t count = MIN(end - bit, WORD_BITS - bit % WORD_BITS);
		const uint64_t mask = UINT64_MAX >> (WORD_BITS - count) << bit % WORD_BITS;
		uint64_t *word = &heap->free_bits[bit / WORD_BITS];

		if (*word & mask)
			marked_before += __builtin_popcountll(*word & mask);
		*word |= mask;
		bit += count;
	}
	arena->free_bytes += size - marked_before * CHUNK_ALIGNMENT;
	return !marked_before;
}

/* Where the free bytes that end at an address begin, looking no lower than `floor`. */
static uint64_t start_of_free(const struct arena_heap *heap, uint64_t address, uint64_t floor)
{
	const size_t lowest = bit_of(heap, MAX(floor, heap->range.start));
	size_t bit = bit_of(heap, address);

	while (bit > lowest && heap->free_bits[(bit - 1) / WORD_BITS] >> (bit - 1) % WORD_BITS & 1)
		bit -= bit % WORD_BITS == 0 && heap->free_bits[bit / WORD_BITS - 1] == UINT64_MAX
			       ? WORD_BITS
			       : 1;
	return heap->range.start + bit * CHUNK_ALIGNMENT;
}

static uint32_t free_bytes_on_page(const struct arena_heap *heap, uint64_t address,
				   uint64_t page_bytes)
{
	const uint64_t *words = &heap->free_bits[bit_of(heap, address) / WORD_BITS];
	uint32_t bits = 0;

	for (size_t i = 0; i < page_bytes / CHUNK_ALIGNMENT / WORD_BITS; i++)
		bits += words[i] ? __builtin_popcountll(words[i]) : 0;
	return bits * CHUNK_ALIGNMENT;
}

/* malloc_trim() shortens only the main heap, and not if someone else has moved the break since. */
static uint64_t start_of_untrimmable_top(const struct arena *arena, const struct arena_heap *heap)
{
	if (heap->range.end != arena->top_end)
		return heap->range.end;
	if (arena_is_main(arena) &&
	    (!arena->is_exact ||
	     end_of_mappings(&arena->memory->smaps, heap->range.start) == heap->range.end))
		return heap->range.end;
	return start_of_free(heap, heap->range.end, heap->range.start);
}

static uint64_t claim_heap_pages(const struct arena *arena, const struct arena_heap *heap)
{
	struct page_table *pages = &arena->memory->pages;
	const struct address_range accessible = { heap->range.start, heap->accessible_end };
	const uint64_t top = start_of_untrimmable_top(arena, heap);
	uint64_t free_bytes = 0;

	FOR_EACH_PAGE(walk, pages, accessible) {
		const uint64_t kept = walk.address - KEPT_BY_TRIM_BYTES;
		struct resident_page *page = walk.page;

		page->free_bytes = walk.address >= top ? pages->page_bytes
						       : free_bytes_on_page(heap, walk.address,
									    pages->page_bytes);
		if (walk.address >= top)
			page->use = USE_HEAP_TOP;
		else if (page->free_bytes == pages->page_bytes &&
			 start_of_free(heap, walk.address, kept) <= kept)
			page->use = USE_HEAP_SPARE;
		else
			page->use = USE_HEAP;
		free_bytes += page->free_bytes;
	}
	return free_bytes;
}

uint64_t arena_claim_pages(const struct arena *arena)
{
	uint64_t free_bytes = 0;

	for (guint i = 0; i < arena->heaps->len; i++)
		free_bytes +=
			claim_heap_pages(arena, &g_array_index(arena->heaps, struct arena_heap, i));
	return free_bytes;
}
