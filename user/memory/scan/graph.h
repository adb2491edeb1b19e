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
	SHAPE_STRUCT, /* has pointers, at offsets that tell something */
	SHAPE_ARRAY,  /* mostly pointers, or too large for offsets to tell anything */
	SHAPE_OBJECT, /* of a C++ class */
};

struct block_type {
	uint32_t class; /* from scan_names_class() */
	enum block_shape shape;
	uint64_t size;
};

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

/* names may be NULL. The graph is whole unless is_over_limit is set, or the memory has stopped. */
struct heap_graph *heap_graph_read(const struct heap_snapshot *snapshot, struct scan_names *names,
				   uint64_t max_bytes);
void heap_graph_free(struct heap_graph *graph);

uint32_t heap_graph_type_index(struct heap_graph *graph, struct block_type type);
/* Takes bytes from the limit. Fails, and sets is_over_limit, if they are not left. */
bool heap_graph_reserve(struct heap_graph *graph, uint64_t bytes);
