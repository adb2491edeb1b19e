/* Once brk has failed, the main arena grows by mappings of which glibc keeps no list. */
#include "memory/allocators/glibc/arena.h"

/* Where the chunks that start at an address end in a fence or in the top; 0 if they do not. */
static uint64_t end_of_piece(const struct arena *arena, uint64_t chunk)
{
	const uint64_t limit = chunk + arena->state.body.system_bytes;
	uint64_t size;

	for (; chunk != arena->state.body.top; chunk += size) {
		const uint64_t stated = word_cache_word(arena->cache, chunk + sizeof(uint64_t));

		size = stated & ~PREVIOUS_IN_USE;
		if (!size || size % CHUNK_ALIGNMENT || size > limit - chunk)
			return 0;
		if (stated == FENCEPOST && (chunk + size) % arena->memory->pages.page_bytes == 0)
			return chunk + size;
	}
	return arena->top_end;
}

static uint64_t add_piece_at(struct arena *arena, uint64_t start)
{
	const uint64_t first_chunk = round_up(start, CHUNK_ALIGNMENT);
	const uint64_t end = end_of_piece(arena, first_chunk);

	if (!end || !smaps_cover(&arena->memory->smaps, start, end - start))
		return 0;
	arena_add_heap(arena,
		       (struct arena_heap){
			       .range = { round_down(start, arena->memory->pages.page_bytes), end },
			       .first_chunk = first_chunk,
			       .accessible_end = end });
	return end - start;
}

bool arena_find_pieces(struct arena *arena)
{
	const uint64_t wanted_bytes = arena->state.body.system_bytes;
	uint64_t bytes = add_piece_at(arena, arena->glibc->sbrk_base);

	FOR_EACH_PAGE(walk, &arena->memory->pages, ALL_ADDRESSES) {
		struct word_pair header;

		if (bytes >= wanted_bytes)
			break;
		if (!arena_find_heap(arena, walk.address) &&
		    word_cache_read(arena->cache, walk.address, &header) && !header.first &&
		    header.second & PREVIOUS_IN_USE)
			bytes += add_piece_at(arena, walk.address);
	}
	arena->is_exact &= bytes == wanted_bytes;
	return !process_memory_is_too_doubtful(arena->memory,
					       wanted_bytes - MIN(bytes, wanted_bytes));
}
