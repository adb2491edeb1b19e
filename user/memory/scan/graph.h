/* The heap's blocks with their types and pointers, read in one pass. No contents are kept. */
#pragma once

#include "base/flat_table.h"
#include "memory/scan/names.h"
#include "memory/scan/pointer_stream.h"
#include "memory/scan/snapshot.h"

enum block_shape {
	SHAPE_DATA,
	SHAPE_ZEROS,
	SHAPE_TEXT,
	SHAPE_STRUCT,		/* has pointers, at offsets that tell something */
	SHAPE_ARRAY,		/* mostly pointers, or too large for offsets to tell anything */
	SHAPE_OBJECT,		/* of a C++ class */
	SHAPE_PYTHON,		/* an object of a Python type */
	SHAPE_PYTHON_COLLECTED, /* the same, of a type that the garbage collector looks after */
	SHAPE_PYTHON_CONTENTS,	/* only of a holder: the plain blocks that such objects point to */
};

struct block_type {
	uint32_t class; /* from scan_names_class() */
	enum block_shape shape;
	uint64_t size;
};

static inline bool shape_is_python(enum block_shape shape)
{
	return shape >= SHAPE_PYTHON;
}

/* An edge is a block's number, and these flags. */
#define EDGE_IS_LAST (1U << 31)
#define EDGES_PER_PART (EDGE_IS_LAST / PART_COUNT)
#define ANY_WORD UINT8_MAX
#define NO_LINK UINT32_MAX

struct graph_node {
	/* NO_LINK; the only edge, with EDGE_IS_LAST; or the part and index of the first of several.
	 */
	uint32_t link;
	uint32_t type : 24; /* an index */
	uint32_t word : 8;  /* where the only edge lies in the block, or ANY_WORD */
};

struct edge_list {
	uint32_t *edges;
	uint8_t *words; /* where each lies in its block, or ANY_WORD */
	size_t count;
	size_t capacity;
};

struct heap_graph {
	uint32_t node_count;
	struct graph_node *nodes; /* by the numbers of their blocks */
	struct edge_list parts[PART_COUNT];
	GArray *types; /* struct block_type */
	struct flat_table type_indexes;
	_Atomic int64_t spare_bytes; /* of the limit on heaptap's memory */
	atomic_bool is_over_limit;
};

static inline const uint32_t *listed_edges(const struct heap_graph *graph, uint32_t link)
{
	return &graph->parts[link / EDGES_PER_PART].edges[link % EDGES_PER_PART];
}

static inline const uint8_t *listed_words(const struct heap_graph *graph, uint32_t link)
{
	return &graph->parts[link / EDGES_PER_PART].words[link % EDGES_PER_PART];
}

/* The node's edges, the last of which has EDGE_IS_LAST; NULL if it has none. */
static inline const uint32_t *edges_of(const struct heap_graph *graph,
				       const struct graph_node *node)
{
	if (node->link == NO_LINK)
		return NULL;
	return node->link & EDGE_IS_LAST ? &node->link : listed_edges(graph, node->link);
}

#define FOR_EACH_EDGE(edge, graph, node)                           \
	for (const uint32_t *(edge) = edges_of(graph, node); edge; \
	     (edge) = *(edge)&EDGE_IS_LAST ? NULL : (edge) + 1)

static inline struct block_type heap_graph_type_of(const struct heap_graph *graph, uint32_t block)
{
	return g_array_index(graph->types, struct block_type, graph->nodes[block].type);
}

/* names may be NULL. The graph is whole unless is_over_limit is set, or the memory has stopped. */
struct heap_graph *heap_graph_read(const struct heap_snapshot *snapshot, struct scan_names *names,
				   uint64_t max_bytes);
void heap_graph_free(struct heap_graph *graph);

uint32_t heap_graph_type_index(struct heap_graph *graph, struct block_type type);
/*
 * The bytes of a block and of all that it leads to by starts, counted only until they are `enough`.
 * The count stops short of the blocks in `ends`, whose keys are their numbers plus 1. Needs
 * unmarked links.
 */
uint64_t heap_graph_bytes_behind(const struct heap_graph *graph, uint32_t block,
				 const struct flat_table *ends, uint64_t enough);
/* Takes bytes from the limit. Fails, and sets is_over_limit, if they are not left. */
bool heap_graph_reserve(struct heap_graph *graph, uint64_t bytes);
