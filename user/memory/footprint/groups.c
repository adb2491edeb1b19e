/*
 * A group is listed if it has a fair share of its kind. The others are merged, first with those
 * whose names have the same stem, then with those of the same folder, and last with all the rest.
 */
#include "memory/footprint/groups.h"

#include "base/text.h"
#include "base/units.h"

#define MIN_LISTED_BYTES (256 * KIB)
#define MAX_SHARES 10
#define ELLIPSIS "..."

struct grouping {
	GHashTable *groups; /* a key, which starts with the kind -> struct memory_group */
	uint64_t bytes_of_kind[MEMORY_KINDS];
};

/* How much of a name is compared. */
typedef size_t key_length(const char *name);

static size_t whole_length(const char *name)
{
	return strlen(name);
}

static size_t folder_length(const char *name)
{
	return file_name(name) - name;
}

/* Up to a serial number, or to what follows the last separator, which may be random. */
static size_t stem_length(const char *name)
{
	const char *start = file_name(name), *end = start + strcspn(start, G_CSET_DIGITS "*");

	for (const char *at = end; at > start; at--)
		if (strchr("-._:", at[-1]))
			return at - name;
	return end - name;
}

static size_t no_length(G_GNUC_UNUSED const char *name)
{
	return 0;
}

static GHashTable *table_new(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

static void keep_common_start(char *name, const char *other)
{
	size_t length = 0;

	if (g_str_equal(name, other))
		return;
	while (name[length] == other[length] && length + sizeof("*") < MEMORY_GROUP_NAME_BYTES)
		length++;
	/* Serial numbers share their first digits only by chance. */
	while (length && g_ascii_isdigit(name[length - 1]))
		length--;
	/* So do words their first letters. */
	if (name[length] != '*' && !g_ascii_isdigit(name[length]) &&
	    !g_ascii_isdigit(other[length]))
		while (length && g_ascii_isalnum(name[length - 1]))
			length--;
	memcpy(name + length, "*", sizeof("*"));
}

static void merge(GHashTable *groups, key_length *length_of, const struct memory_group *member)
{
	char key[1 + MEMORY_GROUP_NAME_BYTES] = { (char)('a' + member->kind) };

	memcpy(key + 1, member->name, length_of(member->name));

	struct memory_group *group = g_hash_table_lookup(groups, key);

	if (!group) {
		g_hash_table_insert(groups, g_strdup(key), g_memdup2(member, sizeof(*member)));
		return;
	}
	keep_common_start(group->name, member->name);
	group->count += member->count;
	group->bytes += member->bytes;
	group->anonymous_bytes += member->anonymous_bytes;
	group->mapped_bytes += member->mapped_bytes;
}

struct grouping *grouping_new(void)
{
	struct grouping *grouping = g_new0(struct grouping, 1);

	grouping->groups = table_new();
	return grouping;
}

void grouping_add(struct grouping *grouping, const char *name, const struct memory_group *figures)
{
	struct memory_group member = *figures;
	const size_t length = strlen(name);

	/* The end of a path says the most. */
	if (length < sizeof(member.name))
		memcpy(member.name, name, length + 1);
	else
		g_snprintf(member.name, sizeof(member.name), ELLIPSIS "%s",
			   name + length - (sizeof(member.name) - sizeof(ELLIPSIS)));
	member.count = 1;
	grouping->bytes_of_kind[member.kind] += member.bytes;
	merge(grouping->groups, whole_length, &member);
}

/* Lists the groups that are large enough, and merges the others unless `length_of` is NULL. */
static void list_or_merge(struct grouping *grouping, key_length *length_of, GArray *listed)
{
	g_autoptr(GHashTable) groups = g_steal_pointer(&grouping->groups);
	GHashTableIter iterator;
	void *value;

	grouping->groups = table_new();
	for (g_hash_table_iter_init(&iterator, groups);
	     g_hash_table_iter_next(&iterator, NULL, &value);) {
		const struct memory_group *group = value;
		const uint64_t share =
			length_of ? grouping->bytes_of_kind[group->kind] / MAX_SHARES : 0;

		if (group->bytes >= MAX(MIN_LISTED_BYTES, share))
			g_array_append_vals(listed, group, 1);
		else if (length_of)
			merge(grouping->groups, length_of, group);
	}
}

DEFINE_LARGEST_FIRST(largest_first, struct memory_group, bytes)

GArray *grouping_finish(struct grouping *grouping)
{
	key_length *const stages[] = { stem_length, folder_length, no_length, NULL };
	GArray *listed = g_array_new(FALSE, TRUE, sizeof(struct memory_group));

	for (size_t i = 0; i < G_N_ELEMENTS(stages); i++)
		list_or_merge(grouping, stages[i], listed);
	g_hash_table_unref(grouping->groups);
	g_free(grouping);
	g_array_sort(listed, largest_first);
	return listed;
}

/* The group of the same name, or else the one with the longest pattern that covers it; or NULL. */
static struct memory_group *find_successor(GArray *groups, const struct memory_group *earlier)
{
	struct memory_group *best = NULL;

	FOR_EACH(struct memory_group, group, groups) {
		if (group->kind != earlier->kind)
			continue;
		if (g_str_equal(group->name, earlier->name))
			return group;
		if (g_str_has_suffix(group->name, "*") &&
		    !strncmp(group->name, earlier->name, strlen(group->name) - 1) &&
		    (!best || strlen(group->name) > strlen(best->name)))
			best = group;
	}
	return best;
}

static void subtract(struct signed_figure *figure, uint64_t bytes)
{
	*figure = signed_figure_of(signed_figure_or(*figure, 0) - (int64_t)bytes);
}

void groups_compare(GArray *groups, const GArray *earlier)
{
	FOR_EACH(struct memory_group, group, groups) {
		group->added_bytes = signed_figure_of(group->bytes);
		group->added_mapped_bytes = signed_figure_of(group->mapped_bytes);
	}
	FOR_EACH(const struct memory_group, old, earlier) {
		struct memory_group *group = find_successor(groups, old);

		if (!group)
			continue;
		subtract(&group->added_bytes, old->bytes);
		subtract(&group->added_mapped_bytes, old->mapped_bytes);
	}
}
