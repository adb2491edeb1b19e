/* A table's functions, arranged for many lookups. */
#pragma once

#include "elf/symbols/match.h"
#include "elf/symbols/table.h"

struct function_index;

struct function_index *function_index_new(const struct symbol_table *table);
void function_index_free(struct function_index *index);

void function_index_find(const struct function_index *index, uint64_t address, struct match *match);
/* Whether the table itself lists its functions by address. */
bool function_index_was_sorted(const struct function_index *index);
