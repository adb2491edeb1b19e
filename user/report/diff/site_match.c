/*
 * A site that the tree has on one side only may have lost frames on the other, to inlining without
 * debug information or to tail calls. So it looks for a partner whose path is its own with steps
 * left out.
 */
#include "report/diff/site_match.h"

#include "report/diff/site_tree.h"

/* How many paths with steps left out a node remembers. */
#define SHORTCUTS 4

/* Nodes of the other side, deepest first. The root, which is 0, fills the rest. */
struct shortcuts {
	uint32_t to[SHORTCUTS];
};

static void offer_shortcut(const struct site_tree *tree, struct shortcuts *shortcuts,
			   uint32_t offered)
{
	for (size_t i = 0; i < SHORTCUTS && shortcuts->to[i] != offered; i++) {
		const uint32_t held = shortcuts->to[i];

		if (site_tree_node(tree, offered)->depth > site_tree_node(tree, held)->depth) {
			shortcuts->to[i] = offered;
			offered = held;
		}
	}
}

/* Only a rebuild loses frames, so without one a site on one side only is a real difference. */
static bool seeks_partner(const struct site_tree *tree, uint32_t node, enum side side)
{
	const struct site_change *change = site_tree_change(tree, node);

	return site_tree_node(tree, node)->is_rebuilt && change && change->sums[side].sites &&
	       !change->sums[!side].sites;
}

/* For each node, whether it is on the way to a site that only this side has. */
static bool *find_ways_to_lone_sites(const struct site_tree *tree, enum side side)
{
	bool *leads = g_new0(bool, tree->nodes->len);

	for (uint32_t index = tree->nodes->len; index-- > 1;) {
		leads[index] |= seeks_partner(tree, index, side);
		leads[site_tree_node(tree, index)->parent] |= leads[index];
	}
	return leads;
}

/* For the nodes on those ways, where their path leads on the other side with steps left out. */
static struct shortcuts *find_shortcuts(const struct site_tree *tree, enum side side)
{
	g_autofree bool *is_needed = find_ways_to_lone_sites(tree, side);
	struct shortcuts *all = g_new0(struct shortcuts, tree->nodes->len);

	for (uint32_t index = 1; index < tree->nodes->len; index++) {
		const struct site_node *node = site_tree_node(tree, index);

		if (!is_needed[index])
			continue;
		all[index] = all[node->parent];
		for (size_t i = 0; i < SHORTCUTS; i++) {
			const uint32_t from = all[node->parent].to[i];
			const uint32_t to = site_tree_child(tree, from, node->step);

			if (site_tree_node(tree, to)->is_in[!side])
				offer_shortcut(tree, &all[index], to);
			if (!from)
				break;
		}
	}
	return all;
}

/* How certain the match between two sites is. The most certain pairs are made first. */
enum fit {
	FIT_EXACT,    /* it is just what the partner lacks */
	FIT_NARROWS,  /* it makes up for some of that */
	FIT_UNPAIRED, /* the partner too is on one side only */
	FIT_NONE,
};

static enum fit fit_of(const struct site_sum *lone, const struct site_change *partner,
		       enum side side)
{
	static const enum metric repeatable[] = { METRIC_ALLOCATIONS, METRIC_ALLOCATED_BYTES,
						  METRIC_LIVE_BYTES };
	enum fit fit = FIT_EXACT;

	if (!partner || !partner->sums[!side].sites)
		return FIT_NONE;
	for (size_t i = 0; i < G_N_ELEMENTS(repeatable); i++) {
		const double brought = raw_or_zero(lone->of[repeatable[i]]);
		const double lacking = (double)raw_or_zero(partner->sums[!side].of[repeatable[i]]) -
				       raw_or_zero(partner->sums[side].of[repeatable[i]]);

		if (brought > 2 * MAX(lacking, 0))
			return partner->sums[side].sites ? FIT_NONE : FIT_UNPAIRED;
		if (brought != lacking)
			fit = FIT_NARROWS;
	}
	return fit;
}

static void move_into(struct site_change *partner, struct site_change *lone, enum side side)
{
	struct site_sum *into = &partner->sums[side];
	struct site_sum *from = &lone->sums[side];

	if (side == SIDE_NEW && !into->sites) {
		partner->call = lone->call;
		partner->call_side = lone->call_side;
	}
	into->sites += from->sites;
	into->live_blocks = raw_add(into->live_blocks, from->live_blocks);
	into->lost_blocks = raw_add(into->lost_blocks, from->lost_blocks);
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
		into->of[metric] = raw_add(into->of[metric], from->of[metric]);
	*from = (struct site_sum){ 0 };
}

static void pair_lone_sites(struct site_tree *tree, const struct shortcuts *shortcuts,
			    enum side side, enum fit fit)
{
	for (uint32_t node = 1; node < tree->nodes->len; node++) {
		struct site_change *lone = site_tree_change(tree, node);

		for (size_t i = 0;
		     i < SHORTCUTS && shortcuts[node].to[i] && seeks_partner(tree, node, side);
		     i++) {
			struct site_change *partner = site_tree_change(tree, shortcuts[node].to[i]);

			if (fit_of(&lone->sums[side], partner, side) <= fit)
				move_into(partner, lone, side);
		}
	}
}

static GArray *without_emptied(GArray *changes)
{
	guint kept = 0;

	FOR_EACH(const struct site_change, change, changes)
		if (change->sums[SIDE_OLD].sites || change->sums[SIDE_NEW].sites)
			g_array_index(changes, struct site_change, kept++) = *change;
	return g_array_set_size(changes, kept);
}

static bool has_lone_sites(const struct site_tree *tree)
{
	for (uint32_t node = 1; node < tree->nodes->len; node++)
		if (seeks_partner(tree, node, SIDE_OLD) || seeks_partner(tree, node, SIDE_NEW))
			return true;
	return false;
}

struct error *sites_check_comparable(const struct view *old_view, const struct view *new_view)
{
	if ((old_view->profile->engine == ENGINE_SCAN) ==
	    (new_view->profile->engine == ENGINE_SCAN))
		return NULL;
	return error_hint(error_new("one profile is a scan and the other a trace, which count "
				    "different things"),
			  "compare two scans, or two traces");
}

GArray *sites_match(const struct view *old_view, const struct view *new_view)
{
	AUTO(site_tree) *tree = site_tree_new((const struct view *[]){ old_view, new_view });

	if (!has_lone_sites(tree))
		return g_array_ref(tree->changes);

	g_autofree struct shortcuts *from_old = find_shortcuts(tree, SIDE_OLD);
	g_autofree struct shortcuts *from_new = find_shortcuts(tree, SIDE_NEW);

	for (enum fit fit = FIT_EXACT; fit < FIT_NONE; fit++) {
		pair_lone_sites(tree, from_old, SIDE_OLD, fit);
		pair_lone_sites(tree, from_new, SIDE_NEW, fit);
	}
	return without_emptied(g_array_ref(tree->changes));
}

GArray *sites_merge(const struct view *view)
{
	AUTO(site_tree) *tree = site_tree_new((const struct view *[]){ view, view });

	return g_array_ref(tree->changes);
}

static uint64_t size_of_change(const struct site_change *change, enum metric metric)
{
	const int64_t amount = site_change_in(change, metric);

	return amount == UNMEASURED_SIGNED ? 0 : ABS(amount);
}

static int largest_change_first(const void *a, const void *b, void *metric)
{
	const uint64_t left = size_of_change(*(void *const *)a, GPOINTER_TO_INT(metric));
	const uint64_t right = size_of_change(*(void *const *)b, GPOINTER_TO_INT(metric));

	return figure_compare(right, left);
}

GPtrArray *site_changes_rank(const GArray *changes, enum metric metric)
{
	GPtrArray *ranked = g_ptr_array_new();

	FOR_EACH(struct site_change, change, changes)
		if (size_of_change(change, metric))
			g_ptr_array_add(ranked, change);
	g_ptr_array_sort_with_data(ranked, largest_change_first, GINT_TO_POINTER(metric));
	return ranked;
}
