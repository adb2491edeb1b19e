/* Searches that need no preparation, for the first lookups in a table. */
#pragma once

#include "elf/symbols/match.h"
#include "elf/symbols/table.h"

/* One pass over the whole table. */
void scan_table(const struct symbol_table *table, uint64_t address, struct match *match);

/*
 * For a table packed in several xz blocks: bets that it is sorted, and decodes little of it.
 * False if that finds nothing. In a sorted table, what it finds is what a scan would.
 */
bool bisect_packed_table(const struct symbol_table *table, uint64_t address, struct match *match);
