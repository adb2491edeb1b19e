/* User space's side of the kernel's table of live blocks: adds room, and removes ended images. */
#pragma once

#include "engine/bpf/maps/programs.h"

struct live_table;

struct error *live_table_new(struct programs *programs, struct live_table **out);
void live_table_free(struct live_table *table);

/* A tag that no block in the table has, or 0. */
uint16_t live_table_take_tag(struct live_table *table);
/* For an image that has ended, leaving this many blocks. */
void live_table_retire_tag(struct live_table *table, uint16_t tag, uint64_t live_blocks);

/* Starts whatever growing or sweeping is due, on other threads. */
void live_table_maintain(struct live_table *table);
uint64_t live_table_peak_bytes(const struct live_table *table);

/* A new set of the image's blocks that user space was told of, for block_set_has(). */
GHashTable *live_table_reported_blocks(const struct live_table *table, uint16_t tag);
bool block_set_has(uint64_t address, uint16_t serial, void *set);
