#include "report/diff/groups.h"

#include "profile/schema.h"

static void add_groups(GArray *changes, GHashTable *numbers, const GArray *groups, enum side side)
{
	FOR_EACH(const struct block_group, group, groups) {
		guint number = GPOINTER_TO_UINT(g_hash_table_lookup(numbers, group->name));

		if (!number) {
			number = g_array_append_vals(
					 changes, &(struct group_change){ .name = group->name }, 1)
					 ->len;
			g_hash_table_insert(numbers, (void *)group->name, GUINT_TO_POINTER(number));
		}
		fields_add(BLOCK_GROUP_FIGURES,
			   &g_array_index(changes, struct group_change, number - 1).sides[side],
			   group);
	}
}

static uint64_t size_of_change(const struct group_change *change)
{
	const int64_t bytes = group_change_bytes(change);

	return bytes < 0 ? -(uint64_t)bytes : (uint64_t)bytes;
}

static int largest_change_first(const void *a, const void *b)
{
	return figure_compare(size_of_change(b), size_of_change(a));
}

GArray *groups_match(const struct view *const *views, enum grouping grouping)
{
	g_autoptr(GHashTable) numbers = g_hash_table_new(g_str_hash, g_str_equal);
	GArray *changes = g_array_new(FALSE, FALSE, sizeof(struct group_change));
	guint kept = 0;

	for (enum side side = 0; side < SIDE_COUNT; side++) {
		FOR_EACH(const struct view_process, shown, views[side]->processes) {
			const struct scan_summary *scan = &shown->process->scan;

			add_groups(changes, numbers,
				   grouping == BY_KIND ? scan->kinds : scan->holders, side);
		}
	}
	FOR_EACH(const struct group_change, change, changes)
		if (memcmp(&change->sides[SIDE_OLD], &change->sides[SIDE_NEW],
			   sizeof(*change->sides)) != 0)
			g_array_index(changes, struct group_change, kept++) = *change;
	g_array_sort(g_array_set_size(changes, kept), largest_change_first);
	return changes;
}
