/*
 * The stacks of both profiles go into one tree, whose steps are what a rebuild leaves alone. Sites
 * that end at one node are the same. A site left on one side only may then have lost frames on the
 * other, to inlining without debug information or to tail calls, so it looks for a partner whose
 * path is its own with steps left out.
 */
#include "report/site_match.h"

#include <inttypes.h>

#include "report/stack_index.h"

/* How many paths with steps left out a node remembers. */
#define SHORTCUTS 4
#define NO_STEP UINT32_MAX

struct node {
	uint32_t parent;
	uint32_t step;
	uint32_t depth;
	uint32_t change; /* 1 + its index, or 0 if no site ends here */
	bool is_in[SIDE_COUNT];
};

struct matcher {
	GArray *nodes;			/* struct node, parents first */
	GHashTable *children;		/* from edge() to the child's index */
	GHashTable *steps;		/* from a text to its number, from 1 */
	GHashTable *builds[SIDE_COUNT]; /* the build ids of each side's modules */
	GHashTable *inlined_names;
	GArray *changes;
};

/* Nodes of the other side, deepest first. The root, which is 0, fills the rest. */
struct shortcuts {
	uint32_t to[SHORTCUTS];
};

static struct node *node_at(const struct matcher *matcher, uint32_t index)
{
	return &g_array_index(matcher->nodes, struct node, index);
}

static struct site_change *change_at(const struct matcher *matcher, uint32_t node)
{
	const uint32_t change = node_at(matcher, node)->change;

	return change ? &g_array_index(matcher->changes, struct site_change, change - 1) : NULL;
}

static void *edge(uint32_t parent, uint32_t step)
{
	return GSIZE_TO_POINTER((uint64_t)parent << 32 | step);
}

static guint hash_edge(const void *key)
{
	return GPOINTER_TO_SIZE(key) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

/* 0 if there is none. */
static uint32_t child_of(const struct matcher *matcher, uint32_t parent, uint32_t step)
{
	return GPOINTER_TO_UINT(g_hash_table_lookup(matcher->children, edge(parent, step)));
}

static uint32_t number_step(struct matcher *matcher, const char *text)
{
	uint32_t step = GPOINTER_TO_UINT(g_hash_table_lookup(matcher->steps, text));

	if (!step) {
		step = g_hash_table_size(matcher->steps) + 1;
		g_hash_table_insert(matcher->steps, g_strdup(text), GUINT_TO_POINTER(step));
	}
	return step;
}

static bool is_same_build(const struct matcher *matcher, const struct view_frame *frame)
{
	const char *id = frame->module ? frame->module->build_id : NULL;

	return id && g_hash_table_contains(matcher->builds[SIDE_OLD], id) &&
	       g_hash_table_contains(matcher->builds[SIDE_NEW], id);
}

/* Inlined, a C++ function that is local to its file has a name without its class or namespace. */
static const char *lasting_name(const struct matcher *matcher, const struct view_frame *frame)
{
	const char *scope_end = g_strrstr(frame->name, "::");
	const char *bare = scope_end ? scope_end + strlen("::") : frame->name;

	if (!frame->source->function)
		return "";
	return g_hash_table_contains(matcher->inlined_names, bare) ? bare : frame->name;
}

/* Within one build, addresses tell sites apart, with or without names. Across builds only names do.
 */
static uint32_t step_of(struct matcher *matcher, const struct view_frame *frame)
{
	if (!is_same_build(matcher, frame))
		return number_step(matcher, lasting_name(matcher, frame));

	g_autofree char *place =
		g_strdup_printf("%s\n%" PRIx64, frame->module->build_id, frame->address);

	return number_step(matcher, place);
}

/* A step that repeats the one before is no step: compilers split, unroll and flatten functions. */
static uint32_t descend(struct matcher *matcher, uint32_t parent, uint32_t step, enum side side)
{
	if (step == NO_STEP || step == node_at(matcher, parent)->step)
		return parent;

	uint32_t child = child_of(matcher, parent, step);

	if (!child) {
		const struct node node = { .parent = parent,
					   .step = step,
					   .depth = node_at(matcher, parent)->depth + 1 };

		child = matcher->nodes->len;
		g_array_append_val(matcher->nodes, node);
		g_hash_table_insert(matcher->children, edge(parent, step), GUINT_TO_POINTER(child));
	}
	node_at(matcher, child)->is_in[side] = true;
	return child;
}

/* One view on its way into the tree. */
struct source {
	enum side side;
	struct stack_index *index;
	GArray *node_of_link;
	uint32_t *step_of_frame; /* 0 until needed */
};

static uint32_t node_of_stack(struct matcher *matcher, struct source *source,
			      const struct view_stack *stack)
{
	const uint32_t innermost = stack_index_add(source->index, stack);
	GArray *nodes = source->node_of_link;

	while (nodes->len < source->index->links->len) {
		const struct indexed_link *link =
			&g_array_index(source->index->links, struct indexed_link, nodes->len);
		uint32_t *step = &source->step_of_frame[link->frame->index];

		if (!*step)
			*step = link->frame->is_wrapper ? NO_STEP : step_of(matcher, link->frame);

		const uint32_t node = descend(matcher, g_array_index(nodes, uint32_t, link->caller),
					      *step, source->side);

		g_array_append_val(nodes, node);
	}

	const uint32_t node = g_array_index(nodes, uint32_t, innermost);

	/* The runtime's own sites have nothing but wrappers. */
	if (stack && stack->frame->is_wrapper)
		return descend(matcher, node, step_of(matcher, stack->frame), source->side);
	return node;
}

static void add_site(struct matcher *matcher, struct source *source, const struct view_site *site)
{
	const uint32_t node = node_of_stack(matcher, source, site->call.culprit);

	if (!change_at(matcher, node)) {
		g_array_set_size(matcher->changes, matcher->changes->len + 1);
		node_at(matcher, node)->change = matcher->changes->len;
	}

	struct site_change *change = change_at(matcher, node);

	/* Sites come in order of importance, and the new side last. */
	if (!change->sums[source->side].sites)
		change->call = site->call;
	site_sum_add(&change->sums[source->side], site->figures);
}

static void add_view(struct matcher *matcher, const struct view *view, enum side side)
{
	AUTO(stack_index) *index = stack_index_new();
	g_autoptr(GArray) nodes = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(uint32_t)), 1);
	g_autofree uint32_t *steps = g_new0(uint32_t, view->frames->len);
	struct source source = { side, index, nodes, steps };

	FOR_EACH(const struct view_process, process, view->processes)
		FOR_EACH(const struct view_site, site, process->sites)
			add_site(matcher, &source, site);
}

static void offer_shortcut(const struct matcher *matcher, struct shortcuts *shortcuts,
			   uint32_t offered)
{
	for (size_t i = 0; i < SHORTCUTS && shortcuts->to[i] != offered; i++) {
		const uint32_t held = shortcuts->to[i];

		if (node_at(matcher, offered)->depth > node_at(matcher, held)->depth) {
			shortcuts->to[i] = offered;
			offered = held;
		}
	}
}

static bool is_lone(const struct site_change *change, enum side side)
{
	return change && change->sums[side].sites && !change->sums[!side].sites;
}

/* For each node, whether it is on the way to a site that only this side has. */
static bool *find_ways_to_lone_sites(const struct matcher *matcher, enum side side)
{
	bool *leads = g_new0(bool, matcher->nodes->len);

	for (uint32_t index = matcher->nodes->len; index-- > 1;) {
		leads[index] |= is_lone(change_at(matcher, index), side);
		leads[node_at(matcher, index)->parent] |= leads[index];
	}
	return leads;
}

/* For the nodes on those ways, where their path leads on the other side with steps left out. */
static struct shortcuts *find_shortcuts(const struct matcher *matcher, enum side side)
{
	g_autofree bool *is_needed = find_ways_to_lone_sites(matcher, side);
	struct shortcuts *all = g_new0(struct shortcuts, matcher->nodes->len);

	for (uint32_t index = 1; index < matcher->nodes->len; index++) {
		const struct node *node = node_at(matcher, index);

		if (!is_needed[index])
			continue;
		all[index] = all[node->parent];
		for (size_t i = 0; i < SHORTCUTS; i++) {
			const uint32_t from = all[node->parent].to[i];
			const uint32_t to = child_of(matcher, from, node->step);

			if (node_at(matcher, to)->is_in[!side])
				offer_shortcut(matcher, &all[index], to);
			if (!from)
				break;
		}
	}
	return all;
}

/* How sure we are that a site belongs to a partner. The surest pairs are made first. */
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
		const double brought = figure_or_zero(lone->of[repeatable[i]]);
		const double lacking =
			(double)figure_or_zero(partner->sums[!side].of[repeatable[i]]) -
			figure_or_zero(partner->sums[side].of[repeatable[i]]);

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

	if (side == SIDE_NEW && !into->sites)
		partner->call = lone->call;
	into->sites += from->sites;
	into->live_blocks = figure_add(into->live_blocks, from->live_blocks);
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
		into->of[metric] = figure_add(into->of[metric], from->of[metric]);
	*from = (struct site_sum){ 0 };
}

static void pair_lone_sites(struct matcher *matcher, const struct shortcuts *shortcuts,
			    enum side side, enum fit fit)
{
	for (uint32_t node = 1; node < matcher->nodes->len; node++) {
		struct site_change *lone = change_at(matcher, node);

		for (size_t i = 0; i < SHORTCUTS && shortcuts[node].to[i] && is_lone(lone, side);
		     i++) {
			struct site_change *partner = change_at(matcher, shortcuts[node].to[i]);

			if (fit_of(&lone->sums[side], partner, side) <= fit)
				move_into(partner, lone, side);
		}
	}
}

static void survey(struct matcher *matcher, const struct view *view, enum side side)
{
	FOR_EACH(const struct module, module, view->profile->stacks.modules)
		if (module->build_id)
			g_hash_table_add(matcher->builds[side], (void *)module->build_id);
	FOR_EACH(const struct view_frame, frame, view->frames)
		if (frame->is_inlined && !frame->is_wrapper)
			g_hash_table_add(matcher->inlined_names, (void *)frame->name);
}

static GArray *without_emptied(GArray *changes)
{
	guint kept = 0;

	FOR_EACH(const struct site_change, change, changes)
		if (change->sums[SIDE_OLD].sites || change->sums[SIDE_NEW].sites)
			g_array_index(changes, struct site_change, kept++) = *change;
	return g_array_set_size(changes, kept);
}

GArray *sites_match(const struct view *old_view, const struct view *new_view)
{
	g_autoptr(GArray) nodes =
		g_array_set_size(g_array_new(FALSE, TRUE, sizeof(struct node)), 1);
	g_autoptr(GHashTable) children = g_hash_table_new(hash_edge, NULL);
	g_autoptr(GHashTable) steps = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GHashTable) old_builds = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) new_builds = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) inlined_names = g_hash_table_new(g_str_hash, g_str_equal);
	struct matcher matcher = {
		.nodes = nodes,
		.children = children,
		.steps = steps,
		.builds = { old_builds, new_builds },
		.inlined_names = inlined_names,
		.changes = g_array_new(FALSE, TRUE, sizeof(struct site_change)),
	};

	survey(&matcher, old_view, SIDE_OLD);
	survey(&matcher, new_view, SIDE_NEW);
	add_view(&matcher, old_view, SIDE_OLD);
	add_view(&matcher, new_view, SIDE_NEW);

	g_autofree struct shortcuts *from_old = find_shortcuts(&matcher, SIDE_OLD);
	g_autofree struct shortcuts *from_new = find_shortcuts(&matcher, SIDE_NEW);

	for (enum fit fit = FIT_EXACT; fit < FIT_NONE; fit++) {
		pair_lone_sites(&matcher, from_old, SIDE_OLD, fit);
		pair_lone_sites(&matcher, from_new, SIDE_NEW, fit);
	}
	return without_emptied(matcher.changes);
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

	return (left < right) - (left > right);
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
