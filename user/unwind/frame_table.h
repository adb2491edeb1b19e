/* Finds the CFI for an address, in .eh_frame or .debug_frame, and has libdw interpret it. */
#pragma once

#include <elfutils/libdw.h>

#include "elf/file.h"

struct frame_table;

struct frame_table *frame_table_open(struct elf_file *file);
void frame_table_close(struct frame_table *table);

/* The state of the frame at an address, or NULL. It is valid until the next call. */
Dwarf_Frame *frame_table_find(struct frame_table *table, uint64_t address);
/* Whether the CFI of a function begins here. Invalidates the last state. */
bool frame_table_starts_at(struct frame_table *table, uint64_t address);
/* Where the function around an address begins, by the index or else by its symbol; or 0. */
uint64_t frame_table_start_of(struct frame_table *table, uint64_t address);
