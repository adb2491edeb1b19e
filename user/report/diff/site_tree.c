#include "report/diff/site_tree.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/text.h"
#include "report/view/stack_index.h"

#define NO_STEP UINT32_MAX
/* The lowest bit of a step. */
#define IN_REBUILT_CODE 1
#define HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)

struct placed_site {
	const struct view_site *site;
	uint32_t node;
};

/* The state of adding one view to the tree. */
struct tree_input {
	enum side side;
	GHashTable *modules; /* their build ids, and the names of their files */
	struct stack_index *index;
	GArray *node_of_link;
	uint32_t *step_of_frame; /* 0 until needed */
	GArray *placed;		 /* struct placed_site, the most important first */
};

struct site_tree_builder {
	struct site_tree *tree;
	GHashTable *steps; /* from a text to its number, from 1 */
	GHashTable *inlined_names;
	struct tree_input inputs[SIDE_COUNT];
};

static void *edge(uint32_t parent, uint32_t step)
{
	return GSIZE_TO_POINTER((uint64_t)parent << 32 | step);
}

static guint hash_bits(const void *key)
{
	return GPOINTER_TO_SIZE(key) * HASH_FACTOR >> 32;
}

uint32_t site_tree_child(const struct site_tree *tree, uint32_t parent, uint32_t step)
{
	const struct site_node *node = site_tree_node(tree, parent);

	if (node->first_child && site_tree_node(tree, node->first_child)->step == step)
		return node->first_child;
	return node->has_more_children
		       ? GPOINTER_TO_UINT(g_hash_table_lookup(tree->children, edge(parent, step)))
		       : 0;
}

static bool is_on_both_sides(const struct site_tree_builder *builder, const char *id_or_name)
{
	return id_or_name && g_hash_table_contains(builder->inputs[SIDE_OLD].modules, id_or_name) &&
	       g_hash_table_contains(builder->inputs[SIDE_NEW].modules, id_or_name);
}

static const char *lasting_name(const struct site_tree_builder *builder,
				const struct view_frame *frame)
{
	if (!frame->source->function) {
		const char *module = frame->module ? file_name(frame->module->path) : NULL;

		return is_on_both_sides(builder, module) ? module : "";
	}

	/* Inlined, a C++ function that is local to its file has no class or namespace. */
	const char *scope_end = g_strrstr(frame->name, "::");
	const char *bare = scope_end ? scope_end + strlen("::") : frame->name;

	return g_hash_table_contains(builder->inlined_names, bare) ? bare : frame->name;
}

static uint32_t number_step(struct site_tree_builder *builder, const char *text)
{
	uint32_t number = GPOINTER_TO_UINT(g_hash_table_lookup(builder->steps, text));

	if (!number) {
		number = g_hash_table_size(builder->steps) + 1;
		g_hash_table_insert(builder->steps, g_strdup(text), GUINT_TO_POINTER(number));
	}
	return number << 1;
}

/* Within one build, addresses tell sites apart. Across builds only names do. */
static uint32_t step_of(struct site_tree_builder *builder, const struct view_frame *frame)
{
	if (frame->is_holder)
		return number_step(builder, frame->name);
	/* Many files have a <module> or an __init__, and an edit moves the lines. */
	if (frame->source->language == LANGUAGE_PYTHON) {
		g_autofree char *function = g_strdup_printf("%s\n%s", frame->name,
							    file_name(frame->source->file ?: ""));

		return number_step(builder, function) | IN_REBUILT_CODE;
	}
	if (!frame->module || !is_on_both_sides(builder, frame->module->build_id))
		return number_step(builder, lasting_name(builder, frame)) | IN_REBUILT_CODE;

	g_autofree char *place =
		g_strdup_printf("%s\n%" PRIx64, frame->module->build_id, frame->address);

	return number_step(builder, place);
}

/* A step that repeats the one before is no step: compilers split, unroll and flatten functions. */
static uint32_t descend(struct site_tree *tree, uint32_t parent, uint32_t step, enum side side)
{
	struct site_node *above = site_tree_node(tree, parent);

	if (step == NO_STEP || step == above->step)
		return parent;

	uint32_t child = site_tree_child(tree, parent, step);

	if (!child) {
		const struct site_node node = {
			.parent = parent,
			.step = step,
			.depth = above->depth + 1,
			.is_rebuilt = above->is_rebuilt || step & IN_REBUILT_CODE,
		};

		child = tree->nodes->len;
		above->has_more_children = above->first_child;
		if (above->has_more_children)
			g_hash_table_insert(tree->children, edge(parent, step),
					    GUINT_TO_POINTER(child));
		else
			above->first_child = child;
		g_array_append_val(tree->nodes, node);
	}
	site_tree_node(tree, child)->is_in[side] = true;
	return child;
}

static uint32_t node_of_stack(struct site_tree_builder *builder, struct tree_input *input,
			      const struct view_stack *stack)
{
	const uint32_t innermost = stack_index_add(input->index, stack);
	GArray *nodes = input->node_of_link;

	while (nodes->len < input->index->links->len) {
		const struct indexed_link *link =
			&g_array_index(input->index->links, struct indexed_link, nodes->len);
		uint32_t *step = &input->step_of_frame[link->frame->index];

		if (!*step)
			*step = link->frame->is_wrapper ? NO_STEP : step_of(builder, link->frame);

		const uint32_t node =
			descend(builder->tree, g_array_index(nodes, uint32_t, link->caller), *step,
				input->side);

		g_array_append_val(nodes, node);
	}

	const uint32_t node = g_array_index(nodes, uint32_t, innermost);

	/* The runtime's own sites have nothing but wrappers. */
	if (stack && stack->frame->is_wrapper)
		return descend(builder->tree, node, step_of(builder, stack->frame), input->side);
	return node;
}

/* Equal for sites that end at one node and did the same. */
static void *fingerprint(const struct placed_site *placed)
{
	const struct site *figures = placed->site->figures;
	const uint64_t parts[] = { placed->node, figures->allocations, figures->allocated_bytes,
				   figures->live_bytes };
	uint64_t hash = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
		hash = (hash + parts[i]) * HASH_FACTOR;
	return GSIZE_TO_POINTER(hash);
}

static void show_call(struct site_change *change, const struct view_site *site, enum side side)
{
	change->call = site->call;
	change->call_side = side;
}

static void add_site(struct site_tree_builder *builder, struct tree_input *input,
		     const struct view_site *site)
{
	struct site_tree *tree = builder->tree;
	const struct placed_site placed = { site,
					    node_of_stack(builder, input, site->call.culprit) };

	if (!site_tree_change(tree, placed.node)) {
		g_array_set_size(tree->changes, tree->changes->len + 1);
		site_tree_node(tree, placed.node)->change = tree->changes->len;
	}

	struct site_change *change = site_tree_change(tree, placed.node);

	if (!change->sums[input->side].sites)
		show_call(change, site, input->side);
	site_sum_add(&change->sums[input->side], site->figures);
	g_array_append_val(input->placed, placed);
}

static void add_view(struct site_tree_builder *builder, const struct view *view, enum side side)
{
	struct tree_input *input = &builder->inputs[side];
	const uint64_t count = view_site_count(view);

	FOR_EACH(const struct view_process, process, view->processes) {
		FOR_EACH(const struct view_site, site, process->sites) {
			log_progress("matching the sites", side * count + input->placed->len,
				     SIDE_COUNT * count);
			add_site(builder, input, site);
		}
	}
}

static bool has_several_calls(const struct site_tree *tree, const struct placed_site *placed)
{
	const struct site_change *change = site_tree_change(tree, placed->node);

	return change && (change->sums[SIDE_OLD].sites > 1 || change->sums[SIDE_NEW].sites > 1);
}

static int add_to_count(GHashTable *counts, void *key, int amount)
{
	const int count = GPOINTER_TO_INT(g_hash_table_lookup(counts, key)) + amount;

	g_hash_table_insert(counts, key, GINT_TO_POINTER(count));
	return count;
}

/* Of a function's several calls, the one to show is not the largest but the one that changed. */
static void show_changed_calls(const struct site_tree_builder *builder, enum side side)
{
	g_autoptr(GHashTable) twins = g_hash_table_new(hash_bits, NULL); /* how many of each */
	g_autoptr(GPtrArray) changed = g_ptr_array_new();

	FOR_EACH(const struct placed_site, placed, builder->inputs[!side].placed)
		if (has_several_calls(builder->tree, placed))
			add_to_count(twins, fingerprint(placed), 1);
	FOR_EACH(struct placed_site, placed, builder->inputs[side].placed)
		if (has_several_calls(builder->tree, placed) &&
		    add_to_count(twins, fingerprint(placed), -1) < 0)
			g_ptr_array_add(changed, placed);
	for (guint i = changed->len; i--;) {
		const struct placed_site *placed = changed->pdata[i];

		show_call(site_tree_change(builder->tree, placed->node), placed->site, side);
	}
}

static void open_source(struct site_tree_builder *builder, const struct view *view, enum side side)
{
	GHashTable *modules = g_hash_table_new(g_str_hash, g_str_equal);

	builder->inputs[side] = (struct tree_input){
		.side = side,
		.modules = modules,
		.index = stack_index_new(),
		.node_of_link = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(uint32_t)), 1),
		.step_of_frame = g_new0(uint32_t, view->frames->len),
		.placed = g_array_new(FALSE, FALSE, sizeof(struct placed_site)),
	};
	FOR_EACH(const struct module, module, view->profile->stacks.modules) {
		g_hash_table_add(modules, (void *)file_name(module->path));
		if (module->build_id)
			g_hash_table_add(modules, (void *)module->build_id);
	}
	FOR_EACH(const struct view_frame, frame, view->frames)
		if (frame->is_inlined && !frame->is_wrapper)
			g_hash_table_add(builder->inlined_names, (void *)frame->name);
}

static void close_source(struct tree_input *input)
{
	g_hash_table_unref(input->modules);
	stack_index_free(input->index);
	g_array_unref(input->node_of_link);
	g_free(input->step_of_frame);
	g_array_unref(input->placed);
}

struct site_tree *site_tree_new(const struct view *const *views)
{
	g_autoptr(GHashTable) steps = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GHashTable) inlined_names = g_hash_table_new(g_str_hash, g_str_equal);
	struct site_tree *tree = g_new(struct site_tree, 1);
	struct site_tree_builder builder = { .tree = tree,
					     .steps = steps,
					     .inlined_names = inlined_names };

	tree->nodes = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(struct site_node)), 1);
	tree->children = g_hash_table_new(hash_bits, NULL);
	tree->changes = g_array_sized_new(FALSE, TRUE, sizeof(struct site_change),
					  view_site_count(views[SIDE_NEW]));
	for (enum side side = 0; side < SIDE_COUNT; side++)
		open_source(&builder, views[side], side);
	/* The new side goes last, so that its calls are those shown. */
	if (views[SIDE_OLD] != views[SIDE_NEW])
		add_view(&builder, views[SIDE_OLD], SIDE_OLD);
	add_view(&builder, views[SIDE_NEW], SIDE_NEW);
	for (enum side side = 0; side < SIDE_COUNT; side++)
		show_changed_calls(&builder, side);
	for (enum side side = 0; side < SIDE_COUNT; side++)
		close_source(&builder.inputs[side]);
	log_progress_end();
	return tree;
}

void site_tree_free(struct site_tree *tree)
{
	if (!tree)
		return;
	g_array_unref(tree->nodes);
	g_hash_table_unref(tree->children);
	g_array_unref(tree->changes);
	g_free(tree);
}
