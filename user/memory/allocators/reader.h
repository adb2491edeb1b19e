/* Reading an allocator from outside, with no symbols. Each has a file or a folder here. */
#pragma once

#include "memory/allocators/listing.h"
#include "target/object.h"

/*
 * A reader checks what it reads, and gives an obstacle rather than a guess. HEAP_OBSTACLE_LAYOUT
 * says that the allocator's state was not found, or is of an unknown version. If the request names
 * no allocator, one that has never been used counts as not found. Any function may be NULL.
 */
struct allocator_reader {
	enum allocator allocator;
	/* Fills an empty listing. */
	enum heap_obstacle (*list)(struct process_memory *memory, struct heap_listing *listing);
	/* Does what heap_listing_measure() would, for an allocator that has a quicker way. */
	enum heap_obstacle (*measure)(struct process_memory *memory,
				      struct memory_reading *reading);
	/* Tells the probes where a block's size is kept. `code` holds the allocator. */
	struct size_map (*find_size_map)(struct process_memory *memory,
					 const struct code_mapping *code);
};

extern const struct allocator_reader glibc_reader, musl_reader, jemalloc_reader, tcmalloc_reader,
	mimalloc_reader, scudo_reader;

/*
 * These use the reader of the request's allocator, or the first that recognises the heap if the
 * request names none; that one's allocator is then put into memory->request.
 */
enum heap_obstacle allocator_measure(struct process_memory *memory, struct memory_reading *reading);
/* Gives a finished listing. Clear it even after an obstacle. */
enum heap_obstacle allocator_list(struct process_memory *memory, struct heap_listing *listing);

/* code_mappings has the process's files, or just those with allocators. All 0 if none is found. */
struct size_map allocator_find_size_map(pid_t pid, const GArray *code_mappings);
