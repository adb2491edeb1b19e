/* Searches that need no preparation, for the first lookups in a table. */
#pragma once

#include "elf/symbols/match.h"
#include "elf/symbols/table.h"

/* One pass over the whole table. */
void scan_table(const struct symbol_table *table, uint64_t address, struct match *match);

/*
 * For a table packed in several xz blocks: assumes sorted symbols, and so decodes little.
 * False if nothing is found. In a sorted table, the result is the same as a scan's.
 */
bool bisect_packed_table(const struct symbol_table *table, uint64_t address, struct match *match);
