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

/* Returns whether the entry fits a leaf that the word at `address` points to. */
static bool try_entry(struct process_memory *memory, struct address_range statics, uint64_t address,
		      uint64_t offset, uint64_t record, struct size_map *map)
{
	const uint64_t block = process_memory_word(memory, record + RECORD_ADDRESS_OFFSET);

	for (size_t i = 0; block && i < G_N_ELEMENTS(page_shifts); i++) {
		const unsigned shift = page_shifts[i];
		const uint64_t root = address - size_map_root_offset(shift, block);

		if (offset == size_map_leaf_offset(shift, block) && statics.start <= root &&
		    root <= address && root + jemalloc_level_bytes(shift) <= statics.end) {
			map->root = root;
			map->page_shift = shift;
			return true;
		}
	}
	return false;
}

/* Sets the root, if the word at this address points to a leaf. Returns how many entries fit. */
static int try_leaf(struct process_memory *memory, struct address_range statics, uint64_t address,
		    uint64_t leaf, struct size_map *map)
{
	struct word_scan entries = { .left = { leaf,
					       leaf + jemalloc_level_bytes(page_shifts[0]) } };
	uint64_t last = 0;
	int fitting = 0;

	for (int tries = 0; tries < RECORDS_TRIED && fitting < CONVINCING_ENTRIES &&
			    word_scan_next(memory, &entries);) {
		const uint64_t record = jemalloc_entry_record(entries.word);

		if (!record || record == last)
			continue;
		fitting += try_entry(memory, statics, address, entries.address - leaf,
				     last = record, map);
		tries++;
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
		if (scan.word % RECORD_ALIGNMENT || scan.word <= UINT32_MAX ||
		    scan.word >= SIZE_MAP_RECORD_MASK)
			continue;

		struct size_map candidate = map;
		const int fitting = try_leaf(memory, statics, scan.address, scan.word, &candidate);

		map = fitting > most ? candidate : map;
		most = MAX(most, fitting);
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
