#include "bench/symbol_picks.h"

#include "elf/symbols/symbols.h"

#define SEED 1

struct extent {
	uint64_t start;
	uint64_t end;
};

struct functions {
	GArray *extents;
	uint64_t last_start;
};

static void note_function(const struct elf_symbol *symbol, void *context)
{
	struct functions *functions = context;
	const struct extent extent = { symbol->address, symbol->address + symbol->size };

	if (symbol->type != STT_FUNC || !symbol->is_defined || !symbol->size)
		return;
	g_array_append_val(functions->extents, extent);
	functions->last_start = MAX(functions->last_start, extent.start);
}

struct picks pick_addresses(struct elf_file *file)
{
	g_autoptr(GArray) extents = g_array_new(FALSE, FALSE, sizeof(struct extent));
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	struct functions functions = { extents, 0 };
	struct elf_function found;
	struct picks picks = { .zero_misses = !elf_function_at(file, 0, &found) };

	elf_each_symbol(file, note_function, &functions);
	elf_each_stripped_symbol(file, note_function, &functions);
	while (extents->len && (picks.hit_count < PICKED_HITS || !picks.gap)) {
		const guint index = g_rand_int_range(random, 0, extents->len);
		const struct extent extent = g_array_index(extents, struct extent, index);
		/* Return addresses lie inside functions, not at their start. */
		const uint64_t middle = extent.start + (extent.end - extent.start) / 2;

		g_array_remove_index_fast(extents, index);
		if (!elf_function_at(file, middle, &found))
			continue;
		if (picks.hit_count < PICKED_HITS)
			picks.hits[picks.hit_count++] = middle;
		if (!picks.gap && extent.end < functions.last_start &&
		    !elf_function_at(file, extent.end, &found))
			picks.gap = extent.end;
	}
	return picks;
}
