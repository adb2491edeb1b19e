#include "memory/block_set.h"

#include "base/each.h"
#include "base/huge_pages.h"

#define ZONES_PER_TABLE (ZONE_TABLE_BYTES / ZONE_BYTES)
#define CELLS_PER_ZONE (ZONE_BYTES / CELL_BYTES)
#define SINGLE_ZONE_SLABS 64

struct block_set *block_set_new(void)
{
	struct block_set *set = g_new0(struct block_set, 1);

	set->extents = ranges_new();
	set->slabs = g_ptr_array_new_with_free_func(g_aligned_free);
	return set;
}

static struct block_zone *zone_at(const struct block_set *set, uint64_t address)
{
	return (struct block_zone *)block_set_zone(set, address);
}

#define FOR_EACH_ZONE(address, set)                                             \
	FOR_EACH(const struct address_range, extent, (set)->extents)            \
		for (uint64_t address = extent->start; (address) < extent->end; \
		     (address) += ZONE_BYTES)

void block_set_free(struct block_set *set)
{
	if (!set)
		return;
	g_ptr_array_unref(set->slabs);
	FOR_EACH_ZONE(address, set)
		g_clear_pointer(&set->tables[address / ZONE_TABLE_BYTES], g_free);
	g_array_unref(set->extents);
	g_free(set);
}

/* Pointers lead to the cells at random, so those of a large set go on huge pages. */
static struct block_cell *take_cells(struct block_set *set)
{
	const size_t zone_bytes = CELLS_PER_ZONE * sizeof(struct block_cell);

	if (!set->spare_zones) {
		const size_t bytes =
			set->slabs->len < SINGLE_ZONE_SLABS ? zone_bytes : HUGE_PAGE_BYTES;

		set->spare_cells = huge_pages_new(bytes);
		set->spare_zones = bytes / zone_bytes;
		set->own_bytes += bytes;
		g_ptr_array_add(set->slabs, set->spare_cells);
	}
	return set->spare_cells + --set->spare_zones * CELLS_PER_ZONE;
}

static struct block_zone *ensure_zone(struct block_set *set, uint64_t address, bool needs_cells)
{
	struct block_zone **table = &set->tables[address / ZONE_TABLE_BYTES];

	if (G_UNLIKELY(!*table)) {
		*table = g_new0(struct block_zone, ZONES_PER_TABLE);
		set->own_bytes += ZONES_PER_TABLE * sizeof(**table);
	}

	struct block_zone *zone = zone_at(set, address);

	if (G_LIKELY(zone->cells))
		return zone;
	ranges_add(set->extents, round_down(address, ZONE_BYTES), ZONE_BYTES);
	if (needs_cells)
		zone->cells = take_cells(set);
	return zone;
}

static uint64_t bit_of(uint64_t address)
{
	return UINT64_C(1) << (address % CELL_BYTES / WORD_BYTES);
}

/* The bits of the address's cell from the address up to `end`. */
static uint64_t bits_until(uint64_t address, uint64_t end)
{
	const uint64_t from = -bit_of(address);

	return end / CELL_BYTES > address / CELL_BYTES ? from : from & (bit_of(end) - 1);
}

static uint64_t next_multiple(uint64_t address, uint64_t step)
{
	return round_down(address, step) + step;
}

static bool is_vacant(const struct block_set *set, uint64_t address, uint64_t end)
{
	while (address < end) {
		const struct block_zone *zone = block_set_zone(set, address);
		const bool has_cells = zone && zone->cells;

		if (has_cells ? block_zone_cell(zone, address)->covered & bits_until(address, end)
			      : zone && zone->is_inside_block)
			return false;
		address = next_multiple(address, has_cells ? CELL_BYTES : ZONE_BYTES);
	}
	return true;
}

/* Flips all the bits of one block, which adds or removes it. */
static void flip_block(struct block_set *set, uint64_t start, uint64_t end)
{
	block_zone_cell(ensure_zone(set, start, true), start)->starts ^= bit_of(start);
	for (uint64_t address = start; address < end;) {
		const bool fills_zone = address % ZONE_BYTES == 0 && end - address >= ZONE_BYTES;
		struct block_zone *zone = ensure_zone(set, address, !fills_zone);

		if (zone->cells)
			block_zone_cell(zone, address)->covered ^= bits_until(address, end);
		else
			zone->is_inside_block = !zone->is_inside_block;
		address = next_multiple(address, zone->cells ? CELL_BYTES : ZONE_BYTES);
	}
}

bool block_set_add(struct block_set *set, uint64_t address, uint64_t size)
{
	if (address % WORD_BYTES || address >= ADDRESS_LIMIT || size >= ADDRESS_LIMIT - address)
		return false;

	const uint64_t end = address + round_up(size ?: 1, WORD_BYTES);
	const struct block_zone *zone = block_set_zone(set, address);

	/* Most blocks lie within one cell. */
	if (zone && zone->cells && (end - 1) / CELL_BYTES == address / CELL_BYTES) {
		struct block_cell *cell = block_zone_cell(zone, address);
		const uint64_t bits = bits_until(address, end);

		if (cell->covered & bits)
			return false;
		cell->starts |= bit_of(address);
		cell->covered |= bits;
	} else if (is_vacant(set, address, end)) {
		flip_block(set, address, end);
	} else {
		return false;
	}
	set->count++;
	set->bytes += end - address;
	return true;
}

uint64_t block_set_end_from(const struct block_set *set, uint64_t address)
{
	for (;;) {
		const struct block_zone *zone = block_set_zone(set, address);

		if (!zone || (!zone->cells && !zone->is_inside_block))
			return address;
		if (!zone->cells) {
			address = next_multiple(address, ZONE_BYTES);
			continue;
		}

		const struct block_cell *cell = block_zone_cell(zone, address);
		const uint64_t stops = (cell->starts | ~cell->covered) & -bit_of(address);

		if (stops)
			return round_down(address, CELL_BYTES) +
			       __builtin_ctzll(stops) * WORD_BYTES;
		address = next_multiple(address, CELL_BYTES);
	}
}

uint64_t block_set_size_at(const struct block_set *set, uint64_t address)
{
	const struct block_zone *zone = block_set_zone(set, address);

	if (address % WORD_BYTES || !zone || !zone->cells ||
	    !(block_zone_cell(zone, address)->starts & bit_of(address)))
		return 0;
	return block_set_end_from(set, address + WORD_BYTES) - address;
}

uint64_t block_set_remove(struct block_set *set, uint64_t address)
{
	const uint64_t size = block_set_size_at(set, address);

	if (size) {
		flip_block(set, address, address + size);
		set->count--;
		set->bytes -= size;
	}
	return size;
}

uint64_t block_set_bytes_in(const struct block_set *set, struct address_range range)
{
	uint64_t words = 0;

	for (uint64_t address = range.start; address < range.end; address += CELL_BYTES) {
		const struct block_zone *zone = block_set_zone(set, address);

		if (zone && zone->cells)
			words += __builtin_popcountll(block_zone_cell(zone, address)->covered);
		else if (zone && zone->is_inside_block)
			words += CELL_BYTES / WORD_BYTES;
	}
	return words * WORD_BYTES;
}

void block_set_seal(struct block_set *set)
{
	uint32_t count = 0;

	ranges_merge(set->extents);
	FOR_EACH_ZONE(address, set) {
		struct block_zone *zone = zone_at(set, address);

		zone->blocks_before = count;
		for (size_t i = 0; zone->cells && i < CELLS_PER_ZONE; i++) {
			zone->cells[i].blocks_before = count;
			if (zone->cells[i].starts)
				count += __builtin_popcountll(zone->cells[i].starts);
		}
	}
}

static uint64_t start_of_part(const struct block_set *set, unsigned part, unsigned count)
{
	uint64_t bytes = 0;

	FOR_EACH(const struct address_range, extent, set->extents)
		bytes += extent->end - extent->start;
	bytes = round_down(bytes / count * part, ZONE_BYTES);
	FOR_EACH(const struct address_range, extent, set->extents) {
		if (part < count && bytes < extent->end - extent->start)
			return part ? extent->start + bytes : 0;
		bytes -= extent->end - extent->start;
	}
	return ADDRESS_LIMIT;
}

struct address_range block_set_part(const struct block_set *set, unsigned part, unsigned count)
{
	return (struct address_range){ start_of_part(set, part, count),
				       start_of_part(set, part + 1, count) };
}

struct block_walk block_walk_start(const struct block_set *set, uint64_t from)
{
	const struct address_range *extent = ranges_from(set->extents, from);

	return (struct block_walk){
		.number = extent ? block_set_zone(set, MAX(from, extent->start))->blocks_before - 1
				 : NO_BLOCK,
		.set = set,
		.extent = extent,
		.cell_address = from
	};
}

bool block_walk_next_cell(struct block_walk *walk)
{
	uint64_t address = walk->cell_address + (walk->cell ? CELL_BYTES : 0);

	for (; walk->extent; walk->extent = ranges_from(walk->set->extents, address)) {
		for (address = MAX(address, walk->extent->start); address < walk->extent->end;) {
			const struct block_zone *zone = block_set_zone(walk->set, address);

			if (zone->cells && block_zone_cell(zone, address)->starts) {
				walk->cell = block_zone_cell(zone, address);
				walk->cell_address = address;
				walk->starts = walk->cell->starts;
				return true;
			}
			address += zone->cells ? CELL_BYTES : ZONE_BYTES;
		}
	}
	return false;
}
