/* Where a process's memory is at one moment. Any figure may be UNMEASURED. */
#pragma once

#include "profile/figures.h"

struct mallinfo_figures {
	uint64_t arena;
	uint64_t uordblks;
	uint64_t fordblks;
	uint64_t hblkhd;
};

/* Resident bytes. The measured parts add up to rss_bytes. */
struct ledger {
	uint64_t heap_in_use;
	uint64_t heap_free;
	uint64_t anonymous;
	uint64_t stacks;
	uint64_t files;
	uint64_t shared;
};

struct heap_free_parts {
	uint64_t trimmable;
	uint64_t arena_tops;
	uint64_t pinned;
};

/* Why the ledger does not split the heap. Saved in profiles: add only at the end. */
enum heap_obstacle {
	HEAP_OBSTACLE_NONE,
	HEAP_OBSTACLE_ALLOCATOR, /* it is not glibc's, and we have not seen all of its blocks */
	HEAP_OBSTACLE_LAYOUT,	 /* glibc's, but not as we know it */
	HEAP_OBSTACLE_DENIED,
	HEAP_OBSTACLE_SWAPPED,
	HEAP_OBSTACLE_UNSTEADY,	 /* it changes too fast, or is damaged */
	HEAP_OBSTACLE_SCATTERED, /* brk failed, and glibc keeps no list of what it mapped instead */
	HEAP_OBSTACLE_TIME,
};

/* As JSON has it. A value out of range gives NULL. */
const char *heap_obstacle_name(enum heap_obstacle obstacle);

struct memory_reading {
	uint64_t time_ns; /* in a trace: the process's end_ns, unless its memory was gone by then */
	uint64_t rss_bytes;
	uint64_t peak_rss_bytes;
	uint64_t swap_bytes;
	uint64_t huge_page_bytes;     /* of rss_bytes, in transparent huge pages */
	uint64_t lazy_free_bytes;     /* of rss_bytes, left for the kernel to take with MADV_FREE */
	uint64_t hugetlb_bytes;	      /* beside rss_bytes */
	uint64_t tracer_bytes;	      /* of ledger.shared, in the preload engine's own buffers */
	uint64_t heap_resident_bytes; /* may be known even if its split in the ledger is not */
	uint64_t arenas;
	uint64_t extra_arena_free_bytes; /* of heap_free, in all arenas but the main one */
	uint64_t most_arena_free_bytes;	 /* in any one of those */
	enum heap_obstacle heap_obstacle;
	bool exact;
	bool mallinfo_from_program; /* handed over through heaptap.h */
	struct mallinfo_figures mallinfo;
	struct ledger ledger;
	struct heap_free_parts heap_free_parts;
};

/* A reading in which nothing is measured. */
extern const struct memory_reading memory_unmeasured;
