/* The sites of a scan as a tree of paths, from the roots to the blocks that they lead to. */
#pragma once

#include "report/view/view.h"

struct path_node {
	const struct view_frame *frame; /* NULL for the top, whose children are the roots */
	const struct view_site *site;	/* the blocks at this step; NULL for a root */
	uint64_t blocks;		/* this figure and the next include all later steps */
	uint64_t bytes;
	GPtrArray *children; /* struct path_node *, the largest first */
};

enum path_fate {
	PATHS_HELD,
	PATHS_LOST,
	PATHS_UNSURE,
};

/* The paths to the blocks of one fate. For lost and unsure blocks, the top is their holder. */
struct path_node *path_tree_new(const struct view_process *process, enum path_fate fate);
void path_node_free(struct path_node *node);
DEFINE_AUTO(path_node, path_node_free)

/* "1,000 × Order via .next", or a root's name and place. The caller frees it. */
char *path_node_label(const struct path_node *node);
