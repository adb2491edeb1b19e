/* The result of a trace, as plain data. Times count from the start of the trace. */
#pragma once

#include "base/cleanup.h"
#include "profile/growth.h"
#include "profile/memory.h"
#include "profile/scan.h"
#include "profile/sites.h"

/* Every enum here is saved in profiles: add only at the end. */

enum engine_kind {
	ENGINE_BPF,
	ENGINE_PRELOAD,
	ENGINE_NONE, /* a reading of memory, with no trace */
	ENGINE_SCAN, /* stacks are paths of pointers; only live and lost figures are measured */
};

enum loss {
	/* These make a total wrong or leave a process out. */
	LOSS_TABLE_FULL,       /* blocks that the table of live blocks had no room for */
	LOSS_THREAD_UNTRACKED, /* calls by threads that we had no room for */
	LOSS_FREE_UNSEEN,      /* blocks handed out again with no free in between */
	LOSS_RESULT_UNREAD,    /* calls whose result could not be read */
	LOSS_ENTRY_UNPROBED,   /* entry points of an allocator that take no probe */
	LOSS_JOINED_LATE,      /* processes that may have allocated before we reached them */
	LOSS_UNTRACED,	       /* processes that were not traced at all */
	LOSS_NOT_FOLLOWED,     /* times that we lost sight of new processes or mappings */
	/* These leave the totals exact. */
	LOSS_STACK_DROPPED,  /* allocations recorded without their stack */
	LOSS_RECORD_DROPPED, /* allocations and frees that reached only the totals */
	LOSS_MARK_DROPPED,   /* the beginnings and ends of regions */
	LOSS_CALL_DROPPED,   /* mmap and its kin, and lock waits */
	LOSS_THREAD_DROPPED, /* totals of threads that ended */
	LOSS_EVENT_LOG,	     /* records that the event log's socket did not take */
	LOSS_COUNT,
};

struct totals {
	uint64_t allocations;
	uint64_t allocated_bytes;
	uint64_t frees;
	uint64_t freed_bytes;
	uint64_t failed;
	struct figure unmatched_frees; /* a sample cannot show invalid frees */
	uint64_t live_blocks;
	uint64_t live_bytes;
	uint64_t peak_bytes;
	struct figure lost_blocks; /* live, but no pointer leads to them */
	struct figure lost_bytes;
};

#define ZERO_TOTALS ((struct totals){ .unmatched_frees = figure_of(0) })

/* Counts are those since the previous sample, so that neighbours can be merged. */
struct timeline_sample {
	uint64_t time_ns;
	uint64_t live_blocks;
	uint64_t live_bytes;
	uint64_t allocations;
	uint64_t allocated_bytes;
	uint64_t frees;
	uint64_t freed_bytes;
	struct figure given_back_calls;
	struct figure given_back_bytes;
	struct figure rss_bytes;
	struct mallinfo_figures mallinfo; /* not measured between readings, as is the ledger */
	struct ledger ledger;
	struct figure gate_bytes; /* of rss_bytes; measured only under --inject */
	struct figure shared_file_bytes;
};

struct thread_totals {
	uint32_t tid; /* as the thread itself knows it; 0 for the sum of threads too many to list */
	char name[THREAD_NAME_BYTES];
	uint64_t allocations;
	uint64_t allocated_bytes;
	uint64_t frees;
	uint64_t freed_bytes;
};

/* One figure over all the passes through a region. */
struct spread {
	uint64_t sum;
	uint64_t min;
	uint64_t max;
};

struct region {
	char name[REGION_NAME_BYTES];
	uint64_t passes;
	struct spread allocations;
	struct spread allocated_bytes;
	struct spread frees;
	struct spread freed_bytes;
	struct spread peak_bytes; /* above the level at the start of the pass */
	struct histogram sizes;	  /* empty if records were lost */
};

/* One wait that was picked for the event log by Dalvik's rule. */
struct wait_sample {
	uint64_t time_ns;
	uint64_t wait_ns;
	struct figure size; /* that the waiting call asked for */
	stack_id stack;
	uint32_t tid;
	uint8_t action; /* enum call_action of the waiting call */
	uint8_t percent;
};

struct lock_waits {
	struct figure waits; /* not measured if we cannot see this allocator's locks */
	uint64_t wait_ns;
	struct histogram lengths; /* in ns */
	GArray *sites;		  /* struct wait_site */
	GArray *samples;	  /* struct wait_sample, a bounded number */
};

enum origin {
	ORIGIN_EXEC,   /* seen from its first allocation */
	ORIGIN_FORK,   /* inherited its parent's blocks */
	ORIGIN_ATTACH, /* was running already */
};

enum ending {
	ENDING_RUNNING,
	ENDING_EXITED, /* end_code is the exit status */
	ENDING_KILLED, /* end_code is the signal */
	ENDING_OUT_OF_MEMORY,
	ENDING_EXEC,
	ENDING_GONE, /* it ended, and we could not learn how */
};

/* One program image. Strings belong to the profile; an array frees its elements' histograms. */
struct process {
	int32_t pid;
	int32_t parent_pid;
	const char *name;
	const char *command;
	enum allocator allocator;
	const char *untraced_reason; /* NULL if it was traced; else its totals are ZERO_TOTALS */
	enum origin origin;
	enum ending ending;
	int32_t end_code;
	uint64_t start_ns;
	uint64_t end_ns;

	struct totals totals;
	struct figure peak_ns; /* when peak_bytes was reached */
	struct histogram allocation_sizes;
	struct histogram free_sizes;
	/* Bytes of the unmatched frees, as the allocator rounds them. */
	struct figure unmatched_bytes;
	/* How much the heap grew, with unmatched frees taken off. */
	struct signed_figure net_growth_bytes;
	struct signed_figure net_growth_bytes_per_minute;
	struct growth growth;
	uint64_t overhead_ns; /* what tracing cost its threads, as estimated from their calls */

	struct figure given_back_calls; /* by the allocator, to the kernel */
	struct figure given_back_bytes;
	struct lock_waits lock_waits;
	struct memory_reading memory; /* the last reading */
	struct footprint_growth footprint_growth;
	struct scan_summary scan;

	GArray *timeline;     /* struct timeline_sample */
	GArray *threads;      /* struct thread_totals */
	GArray *regions;      /* struct region */
	GArray *region_sites; /* struct region_site */
	GArray *sites;	      /* struct site */
	GArray *map_sites;    /* struct map_site */
};

enum stop_reason {
	STOP_SNAPSHOT, /* the trace went on */
	STOP_TARGET_ENDED,
	STOP_DURATION,
	STOP_INTERRUPTED,
	STOP_OVERHEAD,
};

struct profile {
	enum engine_kind engine;
	bool attached; /* to a running process, rather than started by us */
	bool injected; /* a gate in the target took the samples */
	bool has_stacks;
	uint64_t sample_bytes;	/* 0 unless sites are estimates from a sample at a fixed rate */
	bool totals_estimated;	/* the totals and histograms are such estimates too */
	bool peak_approximate;	/* the kernel has no fetching atomics */
	uint64_t start_unix_ns; /* CLOCK_REALTIME */
	uint64_t duration_ns;
	enum stop_reason stop_reason;
	/* Of the time of the thread that lost most; after STOP_OVERHEAD, while over the limit. */
	struct figure overhead_percent;
	uint64_t tracer_cpu_ns;	   /* heaptap's own */
	uint64_t kernel_map_bytes; /* at their largest */
	uint64_t losses[LOSS_COUNT];
	GArray *notices;      /* struct notice */
	GPtrArray *processes; /* struct process *, in the order of their start */
	struct stacks stacks;
	GStringChunk *strings;
};

struct profile *profile_new(void);
void profile_free(struct profile *profile);
DEFINE_AUTO(profile, profile_free)

/* A copy that lives as long as the profile, stored once. NULL gives NULL. */
const char *profile_string(struct profile *profile, const char *text);
/* Appends a process with zero totals, empty arrays, and no figure measured. */
struct process *profile_add_process(struct profile *profile);
/* Appends a deep copy of a process of another profile. Stack ids stay as they are. */
struct process *profile_copy_process(struct profile *profile, const struct process *process);

bool loss_spoils_totals(enum loss loss);
/* False if a total may be wrong, or a descendant went untraced. */
bool profile_is_complete(const struct profile *profile);
/* True if sampling makes some figures estimates. */
bool profile_is_estimated(const struct profile *profile);
