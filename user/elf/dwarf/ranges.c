/* Sealing cuts the address space into pieces that each have one owner, or none. */
#include "elf/dwarf/ranges.h"

#include <glib.h>
#include <stdbool.h>

struct range {
	uint64_t start;
	uint64_t end;
	uint32_t value;
};

struct range_map {
	GArray *ranges; /* until the seal */
	uint64_t *starts;
	uint32_t *owners;
	size_t piece_count;
	/* Even steps through the pieces, to start the search near its end. */
	uint32_t *piece_at_step;
	size_t step_count;
	uint64_t base;
	unsigned step_shift;
};

struct range_map *range_map_new(void)
{
	struct range_map *map = g_new0(struct range_map, 1);

	map->ranges = g_array_new(FALSE, FALSE, sizeof(struct range));
	return map;
}

void range_map_free(struct range_map *map)
{
	if (!map)
		return;
	g_clear_pointer(&map->ranges, g_array_unref);
	g_free(map->starts);
	g_free(map->owners);
	g_free(map->piece_at_step);
	g_free(map);
}

void range_map_add(struct range_map *map, uint64_t start, uint64_t end, uint32_t value)
{
	const struct range range = { start, end, value };

	if (start < end)
		g_array_append_val(map->ranges, range);
}

static int compare_ranges(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	return (a->end < b->end) - (a->end > b->end);
}

static void sort_ranges(GArray *array)
{
	const struct range *ranges = (struct range *)array->data;

	for (size_t i = 1; i < array->len; i++) {
		if (compare_ranges(&ranges[i - 1], &ranges[i]) > 0) {
			g_array_sort(array, compare_ranges);
			return;
		}
	}
}

static void start_piece(struct range_map *map, uint64_t start, uint32_t owner)
{
	if (map->piece_count && map->starts[map->piece_count - 1] == start)
		map->piece_count--;
	map->starts[map->piece_count] = start;
	map->owners[map->piece_count++] = owner;
}

/* `open` is a stack of ranges, the innermost on top. Returns how many are left. */
static size_t close_ranges(struct range_map *map, const struct range *open, size_t depth,
			   uint64_t until)
{
	while (depth && open[depth - 1].end <= until) {
		const uint64_t end = open[depth - 1].end;

		while (depth && open[depth - 1].end <= end)
			depth--;
		start_piece(map, end, depth ? open[depth - 1].value : NO_RANGE);
	}
	return depth;
}

static size_t step_of(const struct range_map *map, uint64_t address)
{
	return address < map->base
		       ? 0
		       : MIN((address - map->base) >> map->step_shift, map->step_count - 1);
}

/* An address in a step lies in the step's piece, in that of the next step, or between them. */
static void lay_steps(struct range_map *map)
{
	const size_t last = map->piece_count - 1;
	size_t piece = 0;

	map->base = map->starts[MIN(1, last)];
	map->step_count = map->piece_count;
	map->step_shift = MIN(g_bit_storage((map->starts[last] - map->base) / map->step_count), 63);
	map->piece_at_step = g_new(uint32_t, map->step_count + 1);
	for (size_t step = 0; step <= map->step_count; step++) {
		while (piece < last && step_of(map, map->starts[piece + 1]) < step)
			piece++;
		map->piece_at_step[step] = piece;
	}
}

void range_map_seal(struct range_map *map)
{
	g_autoptr(GArray) array = g_steal_pointer(&map->ranges);
	struct range *ranges = (struct range *)array->data;
	size_t depth = 0;

	sort_ranges(array);
	map->starts = g_new(uint64_t, 2 * (size_t)array->len + 1);
	map->owners = g_new(uint32_t, 2 * (size_t)array->len + 1);
	start_piece(map, 0, NO_RANGE);
	/* The stack grows over the ranges that are done with. */
	for (size_t i = 0; i < array->len; i++) {
		depth = close_ranges(map, ranges, depth, ranges[i].start);
		start_piece(map, ranges[i].start, ranges[i].value);
		ranges[depth++] = ranges[i];
	}
	close_ranges(map, ranges, depth, UINT64_MAX);
	map->starts = g_renew(uint64_t, map->starts, map->piece_count);
	map->owners = g_renew(uint32_t, map->owners, map->piece_count);
	lay_steps(map);
}

uint32_t range_map_find(const struct range_map *map, uint64_t address)
{
	const uint32_t *bounds = &map->piece_at_step[step_of(map, address)];
	size_t low = bounds[0];

	for (size_t count = bounds[1] - low + 1; count > 1; count -= count / 2)
		low = map->starts[low + count / 2] <= address ? low + count / 2 : low;
	return map->owners[low];
}
