/* jemalloc's radix tree, which maps each page to a size class and to the record of an extent. */
#pragma once

#include "memory/allocators/word_scan.h"
#include "target/object.h"

/* Of leaves and records. An entry has flags in the bits below. */
#define RECORD_ALIGNMENT 64
/* The root is a static array, and smallest in a deep tree. */
#define MIN_ROOT_BYTES (256 * KIB)
/* Of the class in a record's first word. */
#define CLASS_SHIFT_IN_5_3 20

/* Of the root, or of a node. */
static inline uint64_t jemalloc_node_bytes(const struct size_map *map)
{
	return sizeof(uint64_t) << size_map_level_bits(map);
}

static inline uint64_t jemalloc_leaf_bytes(const struct size_map *map)
{
	return size_map_entry_bytes(map) << size_map_level_bits(map);
}

static inline uint64_t jemalloc_entry_record(uint64_t entry)
{
	return round_down(entry & SIZE_MAP_RECORD_MASK, RECORD_ALIGNMENT);
}

/* As word_scan_next(), for the entries of a leaf that have a record. */
bool jemalloc_next_entry(struct process_memory *memory, const struct size_map *map,
			 struct word_scan *entries);

/* Both give all 0 if there is no tree. */
struct size_map jemalloc_search_statics(struct process_memory *memory,
					struct address_range statics);
struct size_map jemalloc_find_size_map(struct process_memory *memory,
				       const struct code_mapping *code);
