/* One jemalloc, while it is being read. A process may have several. */
#pragma once

#include "memory/allocators/listing.h"
#include "memory/word_cache.h"

#define CLASS_COUNT 256

enum jemalloc_version {
	JEMALLOC_UNKNOWN,
	JEMALLOC_5_2,
	JEMALLOC_5_3
};

/* Pages in use: a slab of equal small blocks, or one large block. */
struct extent {
	uint64_t record;
	uint64_t address; /* a large block starts anywhere in the first page */
	uint64_t bytes;
	uint8_t size_class;
	bool is_slab;
};

struct jemalloc_heap {
	struct process_memory *memory;
	struct heap_listing *listing;
	struct word_cache words;
	struct address_range statics;
	struct size_map map;
	enum jemalloc_version version;
	uint64_t class_sizes[CLASS_COUNT];
	GArray *leaves;		/* struct address_range */
	GArray *metadata;	/* struct address_range: leaves, records and arenas lie there */
	GArray *extents;	/* struct extent */
	uint64_t large_padding; /* the page that lets a large block start at a random offset */
	uint64_t kept_bytes;	/* in extents, used or free, that jemalloc has not given back */
};

/* Walks the tree. Fills the arrays and the version, and the listing's `heap`. */
enum heap_obstacle jemalloc_find_extents(struct jemalloc_heap *heap);

/* Adds the blocks that an extent has handed out, to the program or to a thread cache. */
void jemalloc_add_blocks(struct jemalloc_heap *heap, const struct extent *extent);
/* Reads the extent again, and removes the blocks that have come back to it. */
void jemalloc_remove_returned_blocks(struct jemalloc_heap *heap, const struct extent *extent);
