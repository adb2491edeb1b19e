/* Where a process's memory is at one moment. */
#pragma once

#include "profile/footprint.h"

struct mallinfo_figures {
	struct figure arena;
	struct figure uordblks;
	struct figure fordblks;
	struct figure hblkhd;
};

/* From a struct heaptap_mallinfo, which need not be aligned. */
struct mallinfo_figures mallinfo_figures_from(const void *reported);

/* Resident bytes. The measured parts add up to rss_bytes. */
struct ledger {
	struct figure heap_in_use;
	struct figure heap_free;
	struct figure anonymous;
	struct figure stacks;
	struct figure files;
	struct figure shared;
};

struct heap_free_parts {
	struct figure trimmable;
	struct figure arena_tops;
	struct figure pinned;
};

/* Why the ledger does not split the heap. Saved in profiles: add only at the end. */
enum heap_obstacle {
	HEAP_OBSTACLE_NONE,
	HEAP_OBSTACLE_ALLOCATOR, /* it has no reader, and we have not seen all of its blocks */
	HEAP_OBSTACLE_LAYOUT,	 /* its reader does not recognise this version */
	HEAP_OBSTACLE_DENIED,
	HEAP_OBSTACLE_SWAPPED,
	HEAP_OBSTACLE_UNSTEADY,	 /* it changes too fast, or is damaged */
	HEAP_OBSTACLE_SCATTERED, /* brk failed, and glibc keeps no list of what it mapped instead */
	HEAP_OBSTACLE_TIME,
	HEAP_OBSTACLE_SKIPPED, /* the reading was not asked for the heap */
	HEAP_OBSTACLE_GO,      /* the program has no allocator but Go's own */
};

#define GO_HEAP_ADVICE                                                                          \
	"use Go's own profiler: import net/http/pprof, and give /debug/pprof/heap to `go tool " \
	"pprof`"

/* As JSON has it. A value out of range gives NULL. */
const char *heap_obstacle_name(enum heap_obstacle obstacle);

struct memory_reading {
	struct figure time_ns; /* the process's end_ns, unless its memory was gone by then */
	struct figure rss_bytes;
	struct figure peak_rss_bytes;
	struct figure swap_bytes;
	struct figure huge_page_bytes;	 /* of rss_bytes, in transparent huge pages */
	struct figure lazy_free_bytes;	 /* of rss_bytes, given up with MADV_FREE */
	struct figure hugetlb_bytes;	 /* beside rss_bytes */
	struct figure tracer_bytes;	 /* of ledger.shared, in the preload engine's own buffers */
	struct figure shared_file_bytes; /* of ledger.shared, in files on a disk */
	struct figure gate_bytes;	 /* of ledger.anonymous, in the state of an injected gate */
	struct figure heap_resident_bytes; /* may be known even if its split in the ledger is not */
	struct figure arenas;
	struct figure extra_arena_free_bytes; /* of heap_free, in all arenas but the main one */
	struct figure most_arena_free_bytes;  /* in any one of those */
	enum heap_obstacle heap_obstacle;
	bool exact;
	bool mallinfo_from_program; /* handed over through heaptap.h */
	struct mallinfo_figures mallinfo;
	struct ledger ledger;
	struct heap_free_parts heap_free_parts;

	struct figure pss_bytes;	 /* a page that N processes share counts as 1/N */
	struct figure private_bytes;	 /* of rss_bytes, in no other process */
	struct figure fork_shared_bytes; /* of rss_bytes: anonymous, and shared since a fork */
	struct figure minor_faults;	 /* since the process began */
	struct figure descriptor_bytes;	 /* beside rss_bytes */
	struct figure unjoined_threads;
	struct figure unjoined_stack_bytes; /* of ledger.stacks */
	struct cgroup_memory cgroup;
	/* struct memory_group, the largest first. NULL only in a zeroed reading. */
	GArray *mappings;
	GArray *descriptors;
};

/* Takes a pointer to a reading, and frees its arrays. */
void memory_reading_clear(void *reading);
/* Replaces a reading by another, whose arrays the two then share. */
void memory_reading_assign(struct memory_reading *to, const struct memory_reading *from);
