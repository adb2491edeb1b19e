/*
 * A set of blocks, as bitmaps over the address space: 4% of the heap's size, however many blocks
 * there are. Once the set is sealed, blocks are numbered from 0 in the order of their addresses.
 */
#pragma once

#include "base/cleanup.h"
#include "memory/range.h"

/* Blocks start on a multiple of this, and their sizes are rounded up to one. */
#define WORD_BYTES UINT64_C(8)
#define ADDRESS_LIMIT (UINT64_C(1) << 48)
#define NO_BLOCK UINT32_MAX

#define CELL_BYTES (64 * WORD_BYTES)
#define ZONE_BYTES (UINT64_C(1) << 20)
#define ZONE_TABLE_BYTES (UINT64_C(1) << 32)

/* One bit for each word of CELL_BYTES. */
struct __attribute__((packed, aligned(4))) block_cell {
	uint64_t starts;
	uint64_t covered;
	uint32_t blocks_before;
};

struct block_zone {
	struct block_cell *cells; /* NULL if the zone is empty, or inside one block */
	uint32_t blocks_before;
	bool is_inside_block;
};

struct block_set {
	uint64_t count;
	uint64_t bytes;
	uint64_t own_bytes; /* of heaptap's memory */
	GArray *extents;    /* struct address_range: the zones in use; merged by sealing */
	GPtrArray *slabs;   /* own the cells of all zones */
	struct block_cell *spare_cells;
	size_t spare_zones; /* how many zones those are enough for */
	struct block_zone *tables[ADDRESS_LIMIT / ZONE_TABLE_BYTES];
};

struct block_set *block_set_new(void);
void block_set_free(struct block_set *set);
DEFINE_AUTO(block_set, block_set_free)

/*
 * Fails, and adds nothing, if the block is misaligned or overlaps another. The caller must have
 * checked that the block lies in the process's mappings.
 */
bool block_set_add(struct block_set *set, uint64_t address, uint64_t size);
/* Removes the block that starts at the address, and returns its size; 0 if there is none. */
uint64_t block_set_remove(struct block_set *set, uint64_t address);
/* The size of the block that starts at the address; 0 if there is none. */
uint64_t block_set_size_at(const struct block_set *set, uint64_t address);
/* How many bytes of blocks lie in a range whose bounds are multiples of CELL_BYTES. */
uint64_t block_set_bytes_in(const struct block_set *set, struct address_range range);

/* Numbers the blocks. What follows needs a sealed set. */
void block_set_seal(struct block_set *set);

static inline const struct block_zone *block_set_zone(const struct block_set *set, uint64_t address)
{
	const struct block_zone *table =
		address < ADDRESS_LIMIT ? set->tables[address / ZONE_TABLE_BYTES] : NULL;

	return table ? &table[address % ZONE_TABLE_BYTES / ZONE_BYTES] : NULL;
}

static inline struct block_cell *block_zone_cell(const struct block_zone *zone, uint64_t address)
{
	return &zone->cells[address % ZONE_BYTES / CELL_BYTES];
}

/* The number of the block that holds the address, or NO_BLOCK. is_start may be NULL. */
static inline uint32_t block_set_find(const struct block_set *set, uint64_t address, bool *is_start)
{
	const struct block_zone *zone = block_set_zone(set, address);

	if (is_start)
		*is_start = false;
	if (!zone || !zone->cells)
		return zone && zone->is_inside_block ? zone->blocks_before - 1 : NO_BLOCK;

	const struct block_cell *cell = block_zone_cell(zone, address);
	const unsigned later_words = 63 - address % CELL_BYTES / WORD_BYTES;
	const uint64_t starts = cell->starts << later_words;

	if (!(cell->covered << later_words >> 63))
		return NO_BLOCK;
	if (is_start)
		*is_start = starts >> 63 && address % WORD_BYTES == 0;
	return cell->blocks_before + __builtin_popcountll(starts) - 1;
}

/* One of `count` ranges of whole zones that together cover all addresses, with equal shares of the
 * set. */
struct address_range block_set_part(const struct block_set *set, unsigned part, unsigned count);

struct block_walk {
	struct address_range range; /* of the current block */
	uint32_t number;
	const struct block_set *set;
	const struct address_range *extent;
	const struct block_cell *cell;
	uint64_t cell_address;
	uint64_t starts; /* those of the cell that are still to come */
};

/* Starts before the first block that starts at or after `from`, a multiple of ZONE_BYTES. */
struct block_walk block_walk_start(const struct block_set *set, uint64_t from);
bool block_walk_next_cell(struct block_walk *walk);
/* Where the block that reaches up to an address ends. */
uint64_t block_set_end_from(const struct block_set *set, uint64_t address);

static inline bool block_walk_next(struct block_walk *walk)
{
	if (!walk->starts && !block_walk_next_cell(walk))
		return false;

	const unsigned word = __builtin_ctzll(walk->starts);

	walk->starts &= walk->starts - 1;

	const uint64_t stops = (walk->starts | ~walk->cell->covered) >> word;

	walk->number++;
	walk->range.start = walk->cell_address + word * WORD_BYTES;
	walk->range.end = stops ? walk->range.start + __builtin_ctzll(stops) * WORD_BYTES
				: block_set_end_from(walk->set, walk->cell_address + CELL_BYTES);
	return true;
}

#define FOR_EACH_BLOCK(walk, set) \
	for (struct block_walk walk = block_walk_start(set, 0); block_walk_next(&(walk));)
