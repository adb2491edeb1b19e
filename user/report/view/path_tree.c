#include "report/view/path_tree.h"

static struct path_node *path_node_new(const struct view_frame *frame)
{
	struct path_node *node = g_new0(struct path_node, 1);

	node->frame = frame;
	node->children = g_ptr_array_new_with_free_func((GDestroyNotify)path_node_free);
	return node;
}

void path_node_free(struct path_node *node)
{
	if (!node)
		return;
	g_ptr_array_unref(node->children);
	g_free(node);
}

/* Deeper steps are counted in the last one, which bounds the recursion for any profile. */
#define MAX_STEPS 64

static enum path_fate fate_of(const struct view_site *site, const struct view_frame *root)
{
	if (figure_or_zero(site->figures->lost_blocks))
		return PATHS_LOST;
	return g_str_equal(root->name, HOLDER_NAME_UNSURE) ? PATHS_UNSURE : PATHS_HELD;
}

static int largest_first(const void *a, const void *b)
{
	const struct path_node *left = *(void *const *)a, *right = *(void *const *)b;

	return figure_compare(right->bytes, left->bytes);
}

static void add_up(struct path_node *node)
{
	for (guint i = 0; i < node->children->len; i++) {
		struct path_node *child = node->children->pdata[i];

		add_up(child);
		node->blocks += child->blocks;
		node->bytes += child->bytes;
	}
	g_ptr_array_sort(node->children, largest_first);
}

static struct path_node *ensure_child(GHashTable *nodes, struct path_node *parent,
				      const struct view_stack *step)
{
	struct path_node *child = g_hash_table_lookup(nodes, step);

	if (!child) {
		child = path_node_new(step->frame);
		g_hash_table_insert(nodes, (void *)step, child);
		g_ptr_array_add(parent->children, child);
	}
	return child;
}

struct path_node *path_tree_new(const struct view_process *process, enum path_fate fate)
{
	g_autoptr(GHashTable) nodes = g_hash_table_new(NULL, NULL);
	g_autoptr(GPtrArray) steps = g_ptr_array_new();
	struct path_node *top = path_node_new(NULL);

	FOR_EACH(const struct view_site, site, process->sites) {
		struct path_node *node = top;

		g_ptr_array_set_size(steps, 0);
		for (const struct view_stack *at = site->call.stack; at; at = at->caller)
			g_ptr_array_add(steps, (void *)at);
		if (!steps->len ||
		    fate_of(site, ((struct view_stack *)steps->pdata[steps->len - 1])->frame) !=
			    fate)
			continue;
		for (guint i = fate != PATHS_HELD; i < MIN(steps->len, MAX_STEPS); i++)
			node = ensure_child(nodes, node, steps->pdata[steps->len - 1 - i]);
		node->site = node->site ?: site;
		node->blocks += raw_or_zero(site->figures->live_blocks);
		node->bytes += raw_or_zero(site->figures->live_bytes);
	}
	add_up(top);
	return top;
}

char *path_node_label(const struct path_node *node)
{
	const struct view_frame *frame = node->frame;

	if (node->site)
		return g_strdup_printf("%s × %s",
				       format_count(node->site->figures->live_blocks).text,
				       frame->name);
	return frame->place ? g_strdup_printf("%s (%s)", frame->name, frame->place)
			    : g_strdup(frame->name);
}
