/* What a scan of the heap found. */
#pragma once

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
