/*
 * Who holds each block: a tree of the paths from the roots, in which a list or a tree of blocks is
 * one step. Every block is counted in exactly one holder.
 */
#pragma once

#include "memory/scan/graph.h"

#define NO_HOLDER UINT32_MAX
/* For an element of an array, a field far into a large block, and the blocks next to a root. */
#define ANY_OFFSET UINT32_MAX

enum block_fate {
	FATE_HELD,
	FATE_UNSURE,
	FATE_LOST,
	FATE_COUNT,
};

/* The first holders are roots with no name. */
enum {
	HOLDER_LOST,	/* its children are the lost blocks that lead to the others */
	HOLDER_UNSURE,	/* the same for the unsure blocks */
	HOLDER_MOVING,	/* blocks that changed, or whose pointers moved, during the scan */
	HOLDER_UNNAMED, /* all the roots, in a scan without names */
	FIRST_NAMED_HOLDER,
};

struct holder {
	uint32_t parent; /* an earlier holder; NO_HOLDER for a root, which has no blocks itself */
	uint32_t root;	 /* the index of the root above it, or its own */
	uint32_t root_name; /* of a named root: from scan_names_root() */
	uint32_t offset;    /* of the pointer in the parent's blocks, in bytes */
	enum block_fate fate;
	struct block_type type; /* size is 0 unless all its blocks must have that size */
	bool is_linked;		/* its blocks lead to more of their kind */
	uint64_t blocks;
	uint64_t bytes;
	struct histogram sizes;
};

struct holder_tree;

/* Marking uses up the graph's links. The graph must outlive the tree. */
struct holder_tree *holder_tree_new(struct heap_graph *graph);
void holder_tree_free(struct holder_tree *tree);

/* The holder for a root's name. */
uint32_t holder_tree_root(struct holder_tree *tree, uint32_t root_name);
/* Notes a pointer from a root. Nothing is marked until holder_tree_mark(). */
void holder_tree_add(struct holder_tree *tree, uint32_t root, uint32_t edge);
/* Marks, breadth first, all that those lead to through pointers to the starts of blocks. */
void holder_tree_mark_by_starts(struct holder_tree *tree);
/* The same, and then through pointers into the middle of blocks, which noise may resemble. */
void holder_tree_mark(struct holder_tree *tree);

enum unmarked_blocks {
	UNMARKED_ALL,
	UNMARKED_COLLECTED, /* those of SHAPE_PYTHON_COLLECTED, and what they lead to */
};

/* Marks remaining blocks, starting from those that no other remaining block points to. */
void holder_tree_mark_rest(struct holder_tree *tree, uint32_t root, enum unmarked_blocks which);

bool holder_tree_is_marked(const struct holder_tree *tree, uint32_t block);
uint64_t holder_tree_unmarked(const struct holder_tree *tree);
/* The holder of a marked block. */
uint32_t holder_tree_holder_of(const struct holder_tree *tree, uint32_t block);
/* An array of struct holder, with the blocks marked so far. The tree owns it. */
const GArray *holder_tree_holders(struct holder_tree *tree);
