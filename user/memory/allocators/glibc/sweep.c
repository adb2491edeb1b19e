#include "memory/allocators/glibc/blocks.h"

#include "base/each.h"

/* After a bad header, this many good ones in a row let the sweep resume. */
#define CHAIN_LENGTH 4
/* The most of an arena that may go unexplained. */
#define MAX_DOUBT_PERCENT 2

struct sweep {
	struct arena *arena;
	const struct arena_heap *heap;
	bool estimates_fastbins;
	uint64_t limit;	     /* where the heap's ordinary chunks end */
	uint64_t doubt_left; /* in bytes */

	struct block_lister
		*lister;       /* if given, used chunks are listed and no free one is marked */
	uint64_t listed_until; /* the heap below this address is in the listing */
	bool has_guessed;      /* the headers since `listed_until` were found by a search */
};

struct chunk {
	uint64_t size;
	bool is_free;
};

static bool has_top(const struct sweep *sweep)
{
	return sweep->heap->range.end == sweep->arena->top_end;
}

/* Only the next header says whether a chunk is free. */
static inline bool read_chunk(const struct sweep *sweep, uint64_t address, struct chunk *chunk)
{
	struct word_pair header, next;

	if (!word_cache_read(sweep->arena->cache, address, &header))
		return false;
	*chunk = (struct chunk){ .size = header.second & ~CHUNK_FLAGS };
	if (header.second & IS_MMAPPED || chunk->size < MIN_CHUNK_BYTES ||
	    chunk->size % CHUNK_ALIGNMENT || chunk->size > sweep->limit - address)
		return false;
	/* What lies before the top is never free, and the top's header may not be written yet. */
	if (address + chunk->size == sweep->limit && has_top(sweep))
		return true;
	if (!word_cache_read(sweep->arena->cache, address + chunk->size, &next))
		return false;
	chunk->is_free = !(next.second & PREVIOUS_IN_USE);
	return !chunk->is_free || next.first == chunk->size;
}

/* Data in use hardly ever unscrambles to nothing, or to a chunk of the same arena. */
static bool seems_in_fastbin(const struct sweep *sweep, uint64_t address, uint64_t size)
{
	const struct arena *arena = sweep->arena;
	struct word_pair links;

	if (fastbin_of(size) >= MAX_FASTBINS || !arena->state.head.fastbins[fastbin_of(size)] ||
	    !word_cache_read(arena->cache, address + CHUNK_HEADER_BYTES, &links))
		return false;

	const uint64_t next = decode_link(address, links.first, LINKS_SCRAMBLED);

	return !next || (next % CHUNK_ALIGNMENT == 0 && arena_find_heap(arena, next));
}

static bool has_room(const struct sweep *sweep, uint64_t address)
{
	return address + MIN_CHUNK_BYTES <= sweep->limit;
}

static bool starts_chain(const struct sweep *sweep, uint64_t address)
{
	struct chunk chunk;

	for (int i = 0; i < CHAIN_LENGTH && has_room(sweep, address); i++, address += chunk.size)
		if (!read_chunk(sweep, address, &chunk))
			return false;
	return true;
}

/* Returns the first address from which headers chain again; or else `end`, or one beyond it. */
static uint64_t find_chain(const struct sweep *sweep, uint64_t address, uint64_t end)
{
	const struct process_memory *memory = sweep->arena->memory;
	struct word_pair header;

	while (address < end && !memory->has_stopped) {
		const struct page_run *run = page_table_run_from(&memory->pages, address);

		if (!run)
			break;
		for (address = MAX(address, run->range.start); address < MIN(end, run->range.end);
		     address += CHUNK_ALIGNMENT) {
			/* The page may be gone by now, or the whole process. */
			if (!word_cache_read(sweep->arena->cache, address, &header))
				address = round_up(address + 1, CACHE_LINE_BYTES) - CHUNK_ALIGNMENT;
			else if (starts_chain(sweep, address))
				return address;
		}
	}
	return end;
}

static bool is_fence(const struct sweep *sweep, uint64_t address)
{
	struct word_pair first, second;

	return arena_is_main(sweep->arena) &&
	       word_cache_read(sweep->arena->cache, address, &first) &&
	       word_cache_read(sweep->arena->cache, address + CHUNK_HEADER_BYTES, &second) &&
	       (first.second | PREVIOUS_IN_USE) == FENCEPOST && second.second == FENCEPOST;
}

/* The usual cause of a bad header is that the top has moved, or that our copy has gone stale. */
static void catch_up(struct sweep *sweep)
{
	const struct arena *arena = sweep->arena;
	const struct arena_heap *heap = sweep->heap;
	struct arena_state now;

	word_cache_reset(arena->cache, false);
	if (!has_top(sweep) || !glibc_read_arena(arena->memory, arena->glibc, arena->address, &now))
		return;
	if (now.body.top >= heap->first_chunk && now.body.top % CHUNK_ALIGNMENT == 0)
		sweep->limit = MIN(now.body.top, heap->range.end);
}

/* Lists the heap up to a gap in it. */
static void list_until(struct sweep *sweep, uint64_t gap_start, uint64_t gap_end)
{
	if (sweep->lister && gap_start > sweep->listed_until)
		ranges_add(sweep->lister->listing->heap, sweep->listed_until,
			   gap_start - sweep->listed_until);
	sweep->listed_until = gap_end;
}

/* `start` is that of the chunk that led to a bad header, or of that header. */
static void list_unparsed(struct sweep *sweep, uint64_t start, uint64_t end)
{
	struct heap_listing *listing = sweep->lister->listing;

	/* A search may hit on old headers inside a free chunk, and those end in a bad one. */
	if (sweep->has_guessed && start > sweep->listed_until)
		ranges_add(listing->doubtful, sweep->listed_until, start - sweep->listed_until);
	sweep->has_guessed = true;
	block_set_remove(listing->blocks, start + CHUNK_HEADER_BYTES);
	/* A header's first word belongs to the block before it. */
	ranges_add(listing->unparsed, start + WORD_BYTES, end - start);
	list_until(sweep, start + WORD_BYTES, end + WORD_BYTES);
}

/* Moves on from a bad header. Nothing since `trusted` has been confirmed. */
static bool recover(struct sweep *sweep, uint64_t *address, uint64_t trusted)
{
	if (is_fence(sweep, *address)) {
		const uint64_t foreign = *address + MIN_CHUNK_BYTES;

		*address = find_chain(sweep, foreign, sweep->limit);
		list_until(sweep, foreign, *address + WORD_BYTES);
		return true;
	}
	sweep->arena->is_exact = false;
	catch_up(sweep);
	if (starts_chain(sweep, *address))
		return true;
	*address = find_chain(sweep, *address + CHUNK_ALIGNMENT,
			      MIN(sweep->limit, trusted + sweep->doubt_left + CHUNK_ALIGNMENT));
	if (sweep->lister) {
		list_unparsed(sweep, trusted, MAX(trusted, *address));
		return true;
	}
	if (*address - trusted > sweep->doubt_left)
		return false;
	sweep->doubt_left -= *address - trusted;
	return true;
}

/* What was left of the top of a heap that is full, if too little to be a free chunk. */
static bool is_filler(const struct sweep *sweep, uint64_t address, uint64_t size)
{
	return address + size == sweep->limit && !has_top(sweep);
}

static void mark_if_free(const struct sweep *sweep, uint64_t address, struct chunk chunk)
{
	if (chunk.is_free ||
	    (sweep->estimates_fastbins && seems_in_fastbin(sweep, address, chunk.size)))
		arena_mark_free(sweep->arena, address, chunk.size);
}

static bool sweep_heap(struct sweep *sweep)
{
	const struct arena_heap *heap = sweep->heap;
	uint64_t address = heap->first_chunk;
	uint64_t trusted = address;
	struct chunk chunk;

	/* A heap that has no top ends in an empty header. */
	sweep->limit = has_top(sweep) ? round_down(sweep->arena->state.body.top, CHUNK_ALIGNMENT)
				      : heap->range.end - CHUNK_HEADER_BYTES;
	while (has_room(sweep, address)) {
		if (!read_chunk(sweep, address, &chunk)) {
			if (sweep->arena->memory->has_stopped || !recover(sweep, &address, trusted))
				return false;
			trusted = address;
			continue;
		}
		if (!sweep->lister)
			mark_if_free(sweep, address, chunk);
		else if (!chunk.is_free && !is_filler(sweep, address, chunk.size))
			lister_add_chunk(sweep->lister, address, chunk.size);
		trusted = chunk.is_free ? address + chunk.size : address;
		address += chunk.size;
	}
	if (has_top(sweep) && !sweep->lister)
		arena_mark_free(sweep->arena, sweep->limit, heap->range.end - sweep->limit);
	return true;
}

bool arena_sweep(struct arena *arena, bool estimate_fastbins)
{
	struct sweep sweep = {
		.arena = arena,
		.estimates_fastbins = estimate_fastbins,
		.doubt_left = round_down(arena->state.body.system_bytes / 100 * MAX_DOUBT_PERCENT,
					 CHUNK_ALIGNMENT),
	};

	word_cache_reset(arena->cache, false);
	for (guint i = 0; i < arena->heaps->len; i++) {
		sweep.heap = &g_array_index(arena->heaps, struct arena_heap, i);
		if (!sweep_heap(&sweep))
			return false;
	}
	return arena->heaps->len && !arena->memory->has_stopped;
}

void arena_sweep_blocks(struct arena *arena, struct block_lister *lister)
{
	word_cache_reset(arena->cache, false);
	FOR_EACH(const struct arena_heap, heap, arena->heaps) {
		struct sweep sweep = { .arena = arena,
				       .heap = heap,
				       .doubt_left = ADDRESS_LIMIT,
				       .lister = lister,
				       .listed_until = heap->first_chunk };

		sweep_heap(&sweep);
		list_until(&sweep, heap->accessible_end, heap->accessible_end);
	}
}
