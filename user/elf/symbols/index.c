#include "elf/symbols/index.h"

#include "elf/dwarf/ranges.h"

struct function_index {
	GArray *functions; /* struct function_entry; by start, longest first, then in table order */
	struct range_map *owners;
	bool was_sorted;
};

static void collect_functions(struct function_index *index, const struct symbol_table *table)
{
	Elf64_Sym symbols[SYMBOLS_PER_PIECE];
	uint64_t previous = 0;

	for (uint32_t first = 0, count;
	     (count = symbol_table_read(table, first, SYMBOLS_PER_PIECE, symbols));
	     first += count) {
		for (const Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
			const struct function_entry function = { symbol_address(table, symbol),
								 symbol->st_size, symbol->st_name };

			if (!symbol_is_function(symbol))
				continue;
			g_array_append_val(index->functions, function);
			index->was_sorted &= function.start >= previous;
			previous = function.start;
		}
	}
}

static int compare_functions(const void *left, const void *right)
{
	const struct function_entry *a = left, *b = right;

	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	return (a->size < b->size) - (a->size > b->size);
}

struct function_index *function_index_new(const struct symbol_table *table)
{
	struct function_index *index = g_new(struct function_index, 1);

	index->functions = g_array_new(FALSE, FALSE, sizeof(struct function_entry));
	index->owners = range_map_new();
	index->was_sorted = true;
	collect_functions(index, table);
	g_array_sort(index->functions, compare_functions);

	const struct function_entry *functions = (struct function_entry *)index->functions->data;

	for (uint32_t i = 0; i < index->functions->len; i++) {
		if (i == 0 || compare_functions(&functions[i - 1], &functions[i]))
			range_map_add(index->owners, functions[i].start,
				      functions[i].start + functions[i].size, i);
	}
	range_map_seal(index->owners);
	return index;
}

void function_index_free(struct function_index *index)
{
	if (!index)
		return;
	g_array_unref(index->functions);
	range_map_free(index->owners);
	g_free(index);
}

void function_index_find(const struct function_index *index, uint64_t address, struct match *match)
{
	const struct function_entry *functions = (struct function_entry *)index->functions->data;
	const uint32_t owner = range_map_find(index->owners, address);

	for (uint32_t i = owner; i < index->functions->len && i - owner < MAX_ALIASES &&
				 compare_functions(&functions[owner], &functions[i]) == 0;
	     i++)
		match_offer(match, address, &functions[i]);
}

bool function_index_was_sorted(const struct function_index *index)
{
	return index->was_sorted;
}
