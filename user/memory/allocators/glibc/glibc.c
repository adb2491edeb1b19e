/* glibc's heap, read from outside. docs/memory.md describes the method. */
#include "memory/allocators/glibc/blocks.h"
#include "memory/allocators/glibc/mmapped_chunks.h"
#include "memory/allocators/reader.h"
#include "memory/thread_stacks.h"

#define MAX_ATTEMPTS 8
/* A sweep takes long, and one that failed twice will fail again. */
#define MAX_SWEEPS 2

/* Marks the arena's free chunks, in the quickest way that it allows. */
static bool find_free_chunks(struct arena *arena, enum link_style *style)
{
	enum list_result fastbins = LIST_BROKEN;
	int sweeps = 0;

	if (arena_load(arena) && arena_follow_bins(arena) == LIST_FOLLOWED) {
		fastbins = arena_follow_fastbins(arena, style);
		if (fastbins == LIST_FOLLOWED && arena_is_unchanged(arena))
			return true;
	}
	for (int attempt = 1; attempt <= MAX_ATTEMPTS && sweeps < MAX_SWEEPS; attempt++) {
		if (!arena_load(arena))
			continue;
		if (fastbins != LIST_TOO_LONG)
			fastbins = arena_follow_fastbins(arena, style);
		if (fastbins != LIST_FOLLOWED && *style != LINKS_SCRAMBLED)
			continue;
		if (!arena->heaps->len) {
			arena->is_exact = arena_is_unchanged(arena);
			if (fastbins == LIST_FOLLOWED && arena_follow_bins(arena) == LIST_FOLLOWED)
				return true;
			continue;
		}
		sweeps++;
		if (arena_sweep(arena, fastbins != LIST_FOLLOWED)) {
			arena->is_exact &= attempt == 1 && fastbins == LIST_FOLLOWED &&
					   arena_is_unchanged(arena);
			return true;
		}
	}
	return false;
}

static void add_figure(struct figure *sum, uint64_t raw)
{
	*sum = figure_add(*sum, figure_of(raw));
}

static enum heap_obstacle add_arena(struct arena *arena, enum link_style *style,
				    struct memory_reading *reading)
{
	struct mallinfo_figures *mallinfo = &reading->mallinfo;
	const struct arena_body *body = &arena->state.body;

	arena->memory->met_swap = false;
	if (!is_measured(mallinfo->fordblks) || !find_free_chunks(arena, style)) {
		add_figure(&mallinfo->arena, arena_load(arena) ? body->system_bytes : UNMEASURED);
		mallinfo->fordblks = NOT_MEASURED;
		return arena->memory->met_swap ? HEAP_OBSTACLE_SWAPPED : HEAP_OBSTACLE_UNSTEADY;
	}

	const uint64_t resident_free_bytes = arena_claim_pages(arena);

	reading->exact &= arena->is_exact;
	add_figure(&mallinfo->arena, body->system_bytes);
	add_figure(&mallinfo->fordblks, arena->free_bytes);
	if (!arena_is_main(arena)) {
		add_figure(&reading->extra_arena_free_bytes, resident_free_bytes);
		figure_raise(&reading->most_arena_free_bytes, resident_free_bytes);
	}
	return body->system_bytes && !arena->heaps->len ? HEAP_OBSTACLE_SCATTERED
							: HEAP_OBSTACLE_NONE;
}

static enum heap_obstacle read_arenas(struct process_memory *memory,
				      const struct glibc_state *glibc,
				      struct memory_reading *reading)
{
	struct word_cache cache = { .memory = memory };
	struct arena arena = { .memory = memory, .glibc = glibc, .cache = &cache };
	struct mallinfo_figures *mallinfo = &reading->mallinfo;
	enum heap_obstacle first_obstacle = HEAP_OBSTACLE_NONE;
	enum link_style style = LINKS_UNKNOWN;

	reading->arenas = figure_of(glibc->arenas->len);
	reading->extra_arena_free_bytes = reading->most_arena_free_bytes = figure_of(0);
	mallinfo->arena = mallinfo->fordblks = figure_of(0);
	mallinfo->hblkhd = glibc->has_parameters ? figure_of(glibc->mmapped_bytes) : NOT_MEASURED;
	for (guint i = 0; i < glibc->arenas->len; i++) {
		arena.address = g_array_index(glibc->arenas, uint64_t, i);

		const enum heap_obstacle obstacle = add_arena(&arena, &style, reading);

		first_obstacle = first_obstacle ?: obstacle;
	}
	if (is_measured(mallinfo->fordblks))
		mallinfo->uordblks = figure_of(figure_or_zero(mallinfo->arena) -
					       figure_or_zero(mallinfo->fordblks));
	arena_clear(&arena);
	word_cache_clear(&cache);
	return first_obstacle;
}

static void clear_state(struct glibc_state *glibc)
{
	g_clear_pointer(&glibc->arenas, g_array_unref);
}

/* glibc's idle arena is there under any allocator, and would read as an empty heap. */
static bool find_state_in_use(struct process_memory *memory, struct glibc_state *glibc)
{
	return glibc_find_state(memory, glibc) &&
	       (memory->request.allocator || glibc->has_been_used);
}

static enum heap_obstacle measure(struct process_memory *memory, struct memory_reading *reading)
{
	__attribute__((cleanup(clear_state))) struct glibc_state glibc;

	if (!find_state_in_use(memory, &glibc))
		return HEAP_OBSTACLE_LAYOUT;

	const enum heap_obstacle obstacle = read_arenas(memory, &glibc, reading);

	if (obstacle)
		return obstacle;
	/* Mmapped chunks are looked for on the pages that nothing else has claimed. */
	claim_thread_stacks(memory);
	return glibc_claim_mmapped_chunks(memory, &glibc, &reading->exact);
}

static enum heap_obstacle list(struct process_memory *memory, struct heap_listing *listing)
{
	__attribute__((cleanup(clear_state))) struct glibc_state glibc;

	return find_state_in_use(memory, &glibc) ? glibc_list_blocks(memory, &glibc, listing)
						 : HEAP_OBSTACLE_LAYOUT;
}

const struct allocator_reader glibc_reader = { ALLOCATOR_GLIBC, .measure = measure, .list = list };
