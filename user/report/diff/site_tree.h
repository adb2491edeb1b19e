/*
 * The stacks of two profiles in one tree, whose steps are what a rebuild leaves alone. Sites that
 * end at one node are the same.
 */
#pragma once

#include "report/diff/site_match.h"

struct site_node {
	uint32_t parent;
	uint32_t step;
	uint32_t depth;
	uint32_t change;      /* 1 + its index, or 0 if no site ends here */
	uint32_t first_child; /* most nodes have no other, and so need no hashing */
	bool has_more_children;
	bool is_in[SIDE_COUNT];
	bool is_rebuilt; /* some of the code on the way here differs between the sides */
};

struct site_tree {
	GArray *nodes;	      /* struct site_node: the root, then parents before their children */
	GHashTable *children; /* those after the first, for site_tree_child() */
	GArray *changes;      /* struct site_change */
};

/* The views must outlive the tree. A view given for both sides counts only as the new side. */
struct site_tree *site_tree_new(const struct view *const *views);
void site_tree_free(struct site_tree *tree);
DEFINE_AUTO(site_tree, site_tree_free)

/* 0 if there is none. */
uint32_t site_tree_child(const struct site_tree *tree, uint32_t parent, uint32_t step);

static inline struct site_node *site_tree_node(const struct site_tree *tree, uint32_t index)
{
	return &g_array_index(tree->nodes, struct site_node, index);
}

/* NULL if no site ends at the node. */
static inline struct site_change *site_tree_change(const struct site_tree *tree, uint32_t node)
{
	const uint32_t change = site_tree_node(tree, node)->change;

	return change ? &g_array_index(tree->changes, struct site_change, change - 1) : NULL;
}
