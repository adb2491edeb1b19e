/* What a scan of the heap found. */
#pragma once

#include "profile/figures.h"

/* Why blocks that nothing points to were not called lost. Saved in profiles: add only at the end.
 */
enum scan_doubt {
	SCAN_DOUBT_NONE,
	SCAN_DOUBT_DISGUISED, /* a tagged or misaligned word may point to them */
	SCAN_DOUBT_CACHED,    /* they may be in one of the allocator's caches */
	SCAN_DOUBT_MOVING,    /* pointers kept moving */
	SCAN_DOUBT_REGISTERS, /* some thread's could not be read */
	SCAN_DOUBT_UNREAD,    /* memory is swapped out, or missing from the core */
	SCAN_DOUBT_RUNTIME,   /* a runtime in the process hides its pointers */
};

/* As JSON has it. A value out of range gives NULL. */
const char *scan_doubt_name(enum scan_doubt doubt);

/* The holders of the blocks that no root was found for. */
#define HOLDER_NAME_LOST "(lost)"
#define HOLDER_NAME_UNSURE "(unsure)"
#define HOLDER_NAME_MOVING "(in use during the scan)"

/* The root in which a runtime with a heap of its own keeps its pointers. */
#define HOLDER_NAME_ANONYMOUS "anonymous mapping"

/* The blocks of one kind, or those that one root leads to. */
struct block_group {
	const char *name;
	uint64_t blocks;
	uint64_t bytes;
	uint64_t lost_blocks;
	uint64_t lost_bytes;
};

/* Sizes are those that the allocator made usable. Each block is in one kind and in one holder. */
struct scan_summary {
	struct figure blocks; /* not measured unless the heap was scanned */
	struct figure bytes;
	struct figure lost_blocks;
	struct figure lost_bytes;
	struct figure unsure_blocks;
	struct figure unsure_bytes;
	enum scan_doubt doubt;
	const char *runtime;	      /* for SCAN_DOUBT_RUNTIME, or NULL */
	struct figure unparsed_bytes; /* of heap whose blocks are in none of the figures */
	bool was_still;		      /* the process did not run meanwhile */
	struct histogram sizes;
	GArray *kinds;	 /* struct block_group, the largest first */
	GArray *holders; /* the same */
};
