/*
 * Finds where jemalloc 5.2 or later keeps the size of each block.
 *
 * Two static arrays are wanted: the root of a radix tree from pages to size classes, and the sizes
 * of those classes. A leaf's entries also point to records that hold their page's address. So one
 * entry proves that a word of the static data points to a leaf, and tells its index in the root.
 */
#include "memory/allocators/jemalloc/tree.h"

#define RECORD_ADDRESS_OFFSET 8
/* From this class on, every fourth is twice the size. */
#define FIRST_REGULAR_CLASS 8
#define CLASSES_CHECKED 64
/* In a busy process, a record may be reused for other pages just after its entry was read. */
#define RECORDS_TRIED 8
/* A leaf stays when its pages have been unmapped. */
#define LEAVES_TRIED 64
#define NEIGHBOURS_CHECKED 32
/* Where the heap starts at the start of a leaf, any pointer to its first record looks like one. */
#define CONVINCING_ENTRIES 3

/* jemalloc may be built for larger pages than the machine's. */
static const unsigned page_shifts[] = { 12, 14, 16 };

static bool is_class_table(struct process_memory *memory, uint64_t address)
{
	uint64_t sizes[CLASSES_CHECKED];

	for (size_t i = 0; i < CLASSES_CHECKED; i++) {
		sizes[i] = process_memory_word(memory, address + i * sizeof(*sizes));
		if ((i == 1 && sizes[i] != 16) || (i && sizes[i] <= sizes[i - 1]) ||
		    (i >= FIRST_REGULAR_CLASS + 4 && sizes[i] != 2 * sizes[i - 4]))
			return false;
	}
	return true;
}

bool jemalloc_next_entry(struct process_memory *memory, const struct size_map *map,
			 struct word_scan *entries)
{
	while (word_scan_next(memory, entries))
		if (entries->address % size_map_entry_bytes(map) == 0 &&
		    jemalloc_entry_record(entries->word))
			return true;
	return false;
}

/* The words that would lead from the static data to a leaf. */
struct tree_path {
	struct address_range statics;
	uint64_t root_word;   /* its address */
	uint64_t node_offset; /* in a deep tree */
	uint64_t leaf;
};

/* A deep tree of 5.2 has other second words, and is not read. A free extent has a high class. */
static bool is_deep_entry_of_5_3(struct process_memory *memory, uint64_t place, uint64_t record)
{
	const uint64_t second = process_memory_word(memory, place + sizeof(uint64_t));
	const uint8_t record_class = process_memory_word(memory, record) >> CLASS_SHIFT_IN_5_3;

	return second <= UINT32_MAX &&
	       (second > UINT8_MAX || second >> SIZE_MAP_DEEP_CLASS_SHIFT == record_class);
}

/* Sets the root and the size of pages, if the entry at `place` fits the path. */
static bool try_entry(struct process_memory *memory, const struct tree_path *path, uint64_t place,
		      uint64_t record, struct size_map *map)
{
	const uint64_t block = process_memory_word(memory, record + RECORD_ADDRESS_OFFSET);
	const size_t shift_count = map->is_deep ? 1 : G_N_ELEMENTS(page_shifts);
	struct size_map tried = *map;

	for (size_t i = 0; block && block <= SIZE_MAP_RECORD_MASK && i < shift_count; i++) {
		tried.page_shift = page_shifts[i];
		tried.root = path->root_word - size_map_root_offset(&tried, block);
		if (place != path->leaf + size_map_leaf_offset(&tried, block) ||
		    tried.root < path->statics.start || tried.root > path->root_word ||
		    tried.root + jemalloc_node_bytes(&tried) > path->statics.end)
			continue;
		if (map->is_deep && (path->node_offset != size_map_node_offset(&tried, block) ||
				     !is_deep_entry_of_5_3(memory, place, record)))
			continue;
		*map = tried;
		return true;
	}
	return false;
}

/* Sets the root, if the path ends at a leaf. Returns how many entries fit. */
static int try_leaf(struct process_memory *memory, const struct tree_path *path,
		    struct size_map *map)
{
	const struct size_map largest = { .page_shift = page_shifts[0], .is_deep = map->is_deep };
	struct word_scan entries = { .left = { path->leaf,
					       path->leaf + jemalloc_leaf_bytes(&largest) } };
	uint64_t last = 0;
	int fitting = 0;

	for (int tries = 0; tries < RECORDS_TRIED && fitting < CONVINCING_ENTRIES &&
			    jemalloc_next_entry(memory, map, &entries);) {
		const uint64_t record = jemalloc_entry_record(entries.word);

		if (record == last)
			continue;
		fitting += try_entry(memory, path, entries.address, last = record, map);
		tries++;
	}
	return fitting;
}

static bool may_point_into_tree(uint64_t word)
{
	return word % RECORD_ALIGNMENT == 0 && word > UINT32_MAX && word < SIZE_MAP_RECORD_MASK;
}

static bool may_be_part_of_root(struct process_memory *memory, uint64_t start, uint64_t child)
{
	uint64_t words[NEIGHBOURS_CHECKED];

	if (!process_memory_read(memory, start, words, sizeof(words)))
		return true;
	for (size_t i = 0; i < NEIGHBOURS_CHECKED; i++)
		if (words[i] && (!may_point_into_tree(words[i]) ||
				 MAX(words[i], child) - MIN(words[i], child) < MIN_ROOT_BYTES))
			return false;
	return true;
}

/*
 * Trying a leaf is slow, and a program's own tables may have millions of pointers. The children of
 * a root lie far apart. At either end of the root, only one side of the word belongs to it.
 */
static bool may_be_root_word(struct process_memory *memory, uint64_t address, uint64_t word)
{
	return may_point_into_tree(word) &&
	       (may_be_part_of_root(memory, address + sizeof(word), word) ||
		may_be_part_of_root(memory, address - NEIGHBOURS_CHECKED * sizeof(word), word));
}

/* As try_leaf(), for a node of a deep tree. */
static int try_node(struct process_memory *memory, struct tree_path *path, uint64_t node,
		    struct size_map *map)
{
	struct word_scan leaves = { .left = { node, node + jemalloc_node_bytes(map) } };
	int fitting = 0;

	for (int tries = 0; tries < LEAVES_TRIED && fitting < CONVINCING_ENTRIES &&
			    word_scan_next(memory, &leaves) && may_point_into_tree(leaves.word);
	     tries++) {
		path->node_offset = leaves.address - node;
		path->leaf = leaves.word;
		fitting += try_leaf(memory, path, map);
	}
	return fitting;
}

struct size_map jemalloc_search_statics(struct process_memory *memory, struct address_range statics)
{
	struct word_scan scan = { .left = statics };
	struct size_map map = { 0 };
	int most = 0;

	while (!map.class_sizes && word_scan_next(memory, &scan))
		if (scan.word == 8 && is_class_table(memory, scan.address))
			map.class_sizes = scan.address;
	scan.left = statics;
	while (map.class_sizes && most < CONVINCING_ENTRIES && word_scan_next(memory, &scan)) {
		if (!may_be_root_word(memory, scan.address, scan.word))
			continue;
		for (uint32_t is_deep = 0; is_deep <= 1 && most < CONVINCING_ENTRIES; is_deep++) {
			struct size_map tried = { .class_sizes = map.class_sizes,
						  .is_deep = is_deep };
			struct tree_path path = { statics, scan.address, .leaf = scan.word };
			const int fitting = is_deep ? try_node(memory, &path, scan.word, &tried)
						    : try_leaf(memory, &path, &tried);

			map = fitting > most ? tried : map;
			most = MAX(most, fitting);
		}
	}
	return map.root ? map : (struct size_map){ 0 };
}

/* The largest part of a file's image that starts out as zeros. */
static struct address_range zeroed_data(const struct code_mapping *code)
{
	size_t count;
	const Elf64_Phdr *segments = elf_file_segments(code->object->elf, &count);
	struct address_range largest = { 0 };

	for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++) {
		const uint64_t start = code->bias + segment->p_vaddr + segment->p_filesz;
		const uint64_t size = segment->p_memsz - segment->p_filesz;

		if (segment->p_type == PT_LOAD && size > largest.end - largest.start &&
		    size <= MAX_STATIC_BYTES && start < SIZE_MAP_RECORD_MASK)
			largest = (struct address_range){ round_down(start, sizeof(uint64_t)),
							  start + size };
	}
	return largest;
}

struct size_map jemalloc_find_size_map(struct process_memory *memory,
				       const struct code_mapping *code)
{
	return jemalloc_search_statics(memory, zeroed_data(code));
}
