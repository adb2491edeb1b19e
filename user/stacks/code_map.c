#include "stacks/code_map.h"

/* Changes are applied when a later stack arrives, and none may ever arrive. */
enum {
	MAX_WAITING_CHANGES = 16384
};

struct change {
	uint64_t time_ns;
	struct code_mapping mapping;
};

struct code_map {
	GArray *mappings; /* struct code_mapping, by address */
	GArray *changes;  /* struct change, by time */
	bool files_changed;
};

struct code_map *code_map_new(void)
{
	struct code_map *map = g_new0(struct code_map, 1);

	map->mappings = g_array_new(FALSE, FALSE, sizeof(struct code_mapping));
	map->changes = g_array_new(FALSE, FALSE, sizeof(struct change));
	return map;
}

struct code_map *code_map_copy(const struct code_map *map)
{
	struct code_map *copy = g_new0(struct code_map, 1);

	copy->mappings = g_array_copy(map->mappings);
	copy->changes = g_array_copy(map->changes);
	return copy;
}

void code_map_free(struct code_map *map)
{
	if (!map)
		return;
	g_array_unref(map->mappings);
	g_array_unref(map->changes);
	g_free(map);
}

static struct code_mapping *mapping_at(const struct code_map *map, guint index)
{
	return &g_array_index(map->mappings, struct code_mapping, index);
}

static struct change *change_at(const struct code_map *map, guint index)
{
	return &g_array_index(map->changes, struct change, index);
}

static guint first_ending_after(const struct code_map *map, uint64_t address)
{
	guint low = 0;

	for (guint high = map->mappings->len; low < high;) {
		const guint middle = (low + high) / 2;

		if (mapping_at(map, middle)->end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

const struct code_mapping *code_map_find(const struct code_map *map, uint64_t address)
{
	const guint i = first_ending_after(map, address);

	return i < map->mappings->len && mapping_at(map, i)->start <= address ? mapping_at(map, i)
									      : NULL;
}

static bool is_known(const struct code_map *map, const struct code_mapping *mapping)
{
	const struct code_mapping *old = code_map_find(map, mapping->start);

	return old && old->end >= mapping->end && old->object == mapping->object &&
	       (!old->object || old->bias == mapping->bias);
}

static void replace(struct code_map *map, const struct code_mapping *mapping)
{
	const guint first = first_ending_after(map, mapping->start);
	struct code_mapping pieces[3];
	guint count = 0;
	guint end = first;

	map->files_changed |= mapping->object != NULL;
	for (; end < map->mappings->len && mapping_at(map, end)->start < mapping->end; end++)
		map->files_changed |= mapping_at(map, end)->object != NULL;
	if (end > first && mapping_at(map, first)->start < mapping->start) {
		pieces[count] = *mapping_at(map, first);
		pieces[count++].end = mapping->start;
	}
	pieces[count++] = *mapping;
	if (end > first && mapping_at(map, end - 1)->end > mapping->end) {
		pieces[count] = *mapping_at(map, end - 1);
		pieces[count++].start = mapping->end;
	}
	g_array_remove_range(map->mappings, first, end - first);
	g_array_insert_vals(map->mappings, first, pieces, count);
}

static void make_changes(struct code_map *map, uint64_t time_ns)
{
	guint made = 0;

	for (; made < map->changes->len && change_at(map, made)->time_ns <= time_ns; made++)
		if (!is_known(map, &change_at(map, made)->mapping))
			replace(map, &change_at(map, made)->mapping);
	g_array_remove_range(map->changes, 0, made);
}

void code_map_announce(struct code_map *map, uint64_t time_ns, const struct code_mapping *mapping)
{
	const struct change change = { time_ns, *mapping };
	guint at = map->changes->len;

	if (mapping->start >= mapping->end)
		return;
	while (at && change_at(map, at - 1)->time_ns > time_ns)
		at--;
	g_array_insert_val(map->changes, at, change);
	if (map->changes->len > MAX_WAITING_CHANGES)
		make_changes(map, change_at(map, MAX_WAITING_CHANGES / 2)->time_ns);
}

uint64_t code_map_next_change_ns(const struct code_map *map)
{
	return map->changes->len ? change_at(map, 0)->time_ns : UINT64_MAX;
}

bool code_map_advance(struct code_map *map, uint64_t time_ns)
{
	make_changes(map, time_ns);

	const bool files_changed = map->files_changed;

	map->files_changed = false;
	return files_changed;
}
