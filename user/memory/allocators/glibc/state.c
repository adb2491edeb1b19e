#include "memory/allocators/glibc/state.h"

#include "base/units.h"

#define MAX_ARENAS 65536
#define MAX_DATA_BYTES GIB

static const size_t head_sizes[] = { sizeof(struct arena_head),
				     offsetof(struct arena_head, has_fast_chunks) };

/* The start of mp_, and two later parts that have moved twice. */
struct tuning {
	uint64_t trim_threshold, top_pad, mmap_threshold, arena_test;
};

struct mmap_counts {
	int32_t chunks, limit, most_chunks, threshold_is_fixed;
};

struct mmap_totals {
	uint64_t bytes, most_bytes, sbrk_base;
};

static const struct parameter_layout {
	size_t counts;
	size_t totals;
} parameter_layouts[] = {
	{ 40, 56 }, /* to 2.34 */
	{ 60, 80 }, /* to 2.42 */
	{ 68, 88 },
};

#define MAX_PARAMETER_BYTES (88 + sizeof(struct mmap_totals))
#define MIN_PARAMETER_SCORE 4

/* A copy of an ELF file's writable data. Pages that were never written are left 0. */
struct file_data {
	uint64_t start;
	size_t size;
	uint8_t *bytes;
};

bool glibc_read_arena(struct process_memory *memory, const struct glibc_state *glibc,
		      uint64_t address, struct arena_state *arena)
{
	uint8_t bytes[sizeof(*arena)];

	if (!process_memory_read(memory, address, bytes, glibc->head_bytes + sizeof(arena->body)))
		return false;
	arena->head = (struct arena_head){ 0 };
	memcpy(&arena->head, bytes, glibc->head_bytes);
	memcpy(&arena->body, bytes + glibc->head_bytes, sizeof(arena->body));
	return true;
}

/* The last bin is never used, so it always points at itself. */
static bool is_used_arena(const struct arena_body *body, uint64_t address)
{
	const uint64_t last_bin = bin_address(address, BIN_COUNT - 1);

	return body->bins[BIN_COUNT - 1].forward == last_bin &&
	       body->bins[BIN_COUNT - 1].back == last_bin && body->attached_threads <= INT32_MAX &&
	       body->top && body->next;
}

/* Until the first call of malloc, the main arena is as the compiler left it. */
static bool is_unused_arena(const struct arena_body *body, uint64_t arena)
{
	const struct arena_body initial = { .next = arena, .attached_threads = 1 };

	return !memcmp(body, &initial, sizeof(initial));
}

/* Arenas form a ring, which closes only if we have the right place and layout. */
static bool follow_ring(struct process_memory *memory, uint64_t main_arena, uint64_t next,
			struct glibc_state *state)
{
	g_autoptr(GArray) arenas = g_array_new(false, false, sizeof(uint64_t));
	struct arena_state arena;

	g_array_append_val(arenas, main_arena);
	for (; next != main_arena; next = arena.body.next) {
		if (arenas->len == MAX_ARENAS || next % CHUNK_ALIGNMENT ||
		    !glibc_read_arena(memory, state, next, &arena) ||
		    !is_used_arena(&arena.body, next + state->head_bytes))
			return false;
		g_array_append_val(arenas, next);
	}
	state->arenas = g_steal_pointer(&arenas);
	return true;
}

/* Returns the main arena's body within the data, or NULL. */
static const struct arena_body *find_arenas(struct process_memory *memory,
					    const struct file_data *data, struct glibc_state *state)
{
	for (size_t at = 0; at + sizeof(struct arena_body) <= data->size; at += sizeof(uint64_t)) {
		const struct arena_body *body = (const void *)(data->bytes + at);
		const uint64_t address = data->start + at;
		const bool is_used = is_used_arena(body, address);

		for (size_t i = 0; i < G_N_ELEMENTS(head_sizes); i++) {
			const uint64_t arena = address - head_sizes[i];

			if (!is_used && (body->next != arena || !is_unused_arena(body, arena)))
				continue;
			state->head_bytes = head_sizes[i];
			if (follow_ring(memory, arena, body->next, state))
				return body;
		}
	}
	return NULL;
}

/* Any setting can be tuned, so the counters must agree, and then each default counts in favour. */
static int score_parameters(const struct tuning *tuning, const struct mmap_counts *counts,
			    const struct mmap_totals *totals, const struct arena_body *main_arena,
			    uint64_t page_bytes)
{
	const uint64_t heap_end = totals->sbrk_base + main_arena->system_bytes;
	const bool holds_top = totals->sbrk_base && totals->sbrk_base <= main_arena->top &&
			       main_arena->top < heap_end && heap_end % page_bytes == 0;

	if (counts->chunks < 0 || counts->chunks > counts->most_chunks ||
	    (uint32_t)counts->threshold_is_fixed > 1 || totals->bytes > totals->most_bytes ||
	    (totals->bytes | totals->most_bytes) % CHUNK_ALIGNMENT ||
	    !counts->most_chunks != !totals->most_bytes)
		return 0;
	return 3 * holds_top + 2 * (counts->limit == 65536) + (tuning->arena_test == 8) +
	       (tuning->top_pad == 128 * KIB) + (tuning->mmap_threshold == 128 * KIB) +
	       (totals->most_bytes > 0);
}

static void find_parameters(const struct file_data *data, const struct arena_body *main_arena,
			    uint64_t page_bytes, struct glibc_state *state)
{
	int best = MIN_PARAMETER_SCORE - 1;

	for (size_t at = 0; at + MAX_PARAMETER_BYTES <= data->size; at += sizeof(uint64_t)) {
		for (size_t i = 0; i < G_N_ELEMENTS(parameter_layouts); i++) {
			const uint8_t *start = data->bytes + at;
			const struct mmap_counts *counts =
				(const void *)(start + parameter_layouts[i].counts);
			const struct mmap_totals *totals =
				(const void *)(start + parameter_layouts[i].totals);
			const int score = score_parameters((const void *)start, counts, totals,
							   main_arena, page_bytes);

			if (score <= best)
				continue;
			best = score;
			state->has_parameters = true;
			state->has_mmapped = counts->most_chunks;
			state->mmapped_chunks = counts->chunks;
			state->mmapped_bytes = totals->bytes;
			state->sbrk_base = totals->sbrk_base;
			state->sbrk_base_address =
				data->start + ((const uint8_t *)&totals->sbrk_base - data->bytes);
			state->is_2_35_or_later = i > 0;
		}
	}
}

static bool search_area(struct process_memory *memory, const struct area *area,
			struct glibc_state *state)
{
	const struct address_range range = { area->mapping.start, area->mapping.end };
	g_autofree uint8_t *bytes = g_malloc0(range.end - range.start);
	const struct file_data data = { range.start, range.end - range.start, bytes };
	const struct arena_body *main_arena;

	FOR_EACH_PAGE(walk, &memory->pages, range)
		if (!process_memory_read(memory, walk.address, bytes + (walk.address - range.start),
					 memory->pages.page_bytes))
			return false;
	*state = (struct glibc_state){ 0 };
	main_arena = find_arenas(memory, &data, state);
	if (!main_arena) {
		memory->met_swap |= area->usage.swap_bytes > 0;
		return false;
	}
	state->main_system_bytes = main_arena->system_bytes;
	state->has_been_used = main_arena->top;
	if (state->has_been_used)
		find_parameters(&data, main_arena, memory->pages.page_bytes, state);
	else
		state->has_parameters = true;
	return true;
}

/* A loaded file's data follows its other segments. */
static bool is_loaded_data(const struct smaps *smaps, size_t index)
{
	const struct mapping *mapping = &smaps->areas[index].mapping;

	return index && mapping->writable && !mapping->shared && mapping->inode &&
	       mapping->inode == smaps->areas[index - 1].mapping.inode &&
	       mapping->end - mapping->start <= MAX_DATA_BYTES;
}

static bool is_libc(const struct mapping *mapping)
{
	return strstr(mapping->name, "/libc.so") || strstr(mapping->name, "/libc-");
}

/*
 * Searches the data of either libc or the other files. A process may hold a second copy of glibc,
 * for dlmopen() or as a static program's plug-in; the copy that has moved the break is its own.
 */
static bool search_files(struct process_memory *memory, bool in_libc, struct glibc_state *best)
{
	const struct smaps *smaps = &memory->smaps;
	struct glibc_state found;

	for (size_t i = 0; i < smaps->count; i++) {
		if (!is_loaded_data(smaps, i) || is_libc(&smaps->areas[i].mapping) != in_libc ||
		    !search_area(memory, &smaps->areas[i], &found))
			continue;

		const struct area *heap = smaps_find(smaps, found.sbrk_base);
		const bool has_break = heap && g_str_equal(heap->mapping.name, "[heap]");

		if (best->arenas && !has_break &&
		    best->main_system_bytes >= found.main_system_bytes) {
			g_array_unref(found.arenas);
			continue;
		}
		g_clear_pointer(&best->arenas, g_array_unref);
		*best = found;
		if (has_break)
			return true;
	}
	return false;
}

bool glibc_find_state(struct process_memory *memory, struct glibc_state *state)
{
	*state = (struct glibc_state){ 0 };
	if (!search_files(memory, true, state))
		search_files(memory, false, state);
	return state->arenas;
}
