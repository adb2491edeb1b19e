#include "profile/names.h"

#define LOOK_UP(names, value) ((size_t)(value) < G_N_ELEMENTS(names) ? (names)[value] : NULL)

const char *allocator_name(enum allocator allocator)
{
	static const char *const names[ALLOCATOR_COUNT] = {
		[ALLOCATOR_NONE] = "none",	     [ALLOCATOR_GLIBC] = "glibc",
		[ALLOCATOR_MUSL] = "musl",	     [ALLOCATOR_BIONIC] = "bionic",
		[ALLOCATOR_JEMALLOC] = "jemalloc",   [ALLOCATOR_TCMALLOC] = "tcmalloc",
		[ALLOCATOR_MIMALLOC] = "mimalloc",   [ALLOCATOR_SCUDO] = "scudo",
		[ALLOCATOR_SANITIZER] = "sanitizer", [ALLOCATOR_OTHER] = "other",
		[ALLOCATOR_SNMALLOC] = "snmalloc",   [ALLOCATOR_RPMALLOC] = "rpmalloc",
		[ALLOCATOR_TBB] = "tbbmalloc",
	};

	return LOOK_UP(names, allocator);
}

const char *engine_name(enum engine_kind engine)
{
	static const char *const names[] = {
		[ENGINE_BPF] = "bpf",
		[ENGINE_PRELOAD] = "preload",
		[ENGINE_NONE] = "none",
		[ENGINE_SCAN] = "scan",
	};

	return LOOK_UP(names, engine);
}

const char *origin_name(enum origin origin)
{
	static const char *const names[] = {
		[ORIGIN_EXEC] = "exec",
		[ORIGIN_FORK] = "fork",
		[ORIGIN_ATTACH] = "attach",
	};

	return LOOK_UP(names, origin);
}

const char *ending_name(enum ending ending)
{
	static const char *const names[] = {
		[ENDING_RUNNING] = "running", [ENDING_EXITED] = "exited",
		[ENDING_KILLED] = "killed",   [ENDING_OUT_OF_MEMORY] = "out_of_memory",
		[ENDING_EXEC] = "exec",	      [ENDING_GONE] = "gone",
	};

	return LOOK_UP(names, ending);
}

const char *stop_reason_name(enum stop_reason reason)
{
	static const char *const names[] = {
		[STOP_SNAPSHOT] = "snapshot", [STOP_TARGET_ENDED] = "target_ended",
		[STOP_DURATION] = "duration", [STOP_INTERRUPTED] = "interrupted",
		[STOP_OVERHEAD] = "overhead",
	};

	return LOOK_UP(names, reason);
}

const char *trend_name(enum trend trend)
{
	static const char *const names[] = {
		[TREND_UNKNOWN] = "unknown",
		[TREND_LEVEL] = "level",
		[TREND_GROWING] = "growing",
		[TREND_TURNOVER] = "turnover",
	};

	return LOOK_UP(names, trend);
}

const char *doubt_name(enum doubt doubt)
{
	static const char *const names[] = {
		[DOUBT_NONE] = "none",
		[DOUBT_TOO_SHORT] = "too_short",
		[DOUBT_CUT_SHORT] = "cut_short",
		[DOUBT_LOST_RECORDS] = "lost_records",
		[DOUBT_OLD_BLOCKS] = "old_blocks",
		[DOUBT_SITE_RISES] = "site_rises",
		[DOUBT_HEAP_RISES] = "heap_rises",
		[DOUBT_RSS_RISES] = "rss_rises",
	};

	return LOOK_UP(names, doubt);
}

#define RAISE_CAP "Raise --max-memory."
#define LIGHTEN_LOAD "Take fewer stacks, as with --sample 64K."

const struct loss_words loss_words[LOSS_COUNT] = {
	[LOSS_TABLE_FULL] = { "table_full", "blocks that the table of live blocks had no room for",
			      RAISE_CAP },
	[LOSS_THREAD_UNTRACKED] = { "thread_untracked",
				    "calls by threads that there was no room for", RAISE_CAP },
	[LOSS_FREE_UNSEEN] = { "free_unseen",
			       "blocks handed out again with no free seen in between",
			       "The program frees by a way that heaptap does not know." },
	[LOSS_RESULT_UNREAD] = { "result_unread", "calls whose result could not be read", NULL },
	[LOSS_ENTRY_UNPROBED] = { "entry_unprobed", "entry points of the allocator with no probe",
				  "'heaptap doctor TARGET' says more." },
	[LOSS_JOINED_LATE] = { "joined_late", "processes that may have allocated before we joined",
			       "Attach again now that they are up, or use 'heaptap run'." },
	[LOSS_UNTRACED] = { "untraced", "processes that were not traced", NULL },
	[LOSS_NOT_FOLLOWED] = { "not_followed", "times that new processes or mappings were missed",
				NULL },
	[LOSS_STACK_DROPPED] = { "stack_dropped", "allocations recorded without their stack",
				 LIGHTEN_LOAD },
	[LOSS_RECORD_DROPPED] = { "record_dropped",
				  "allocations and frees that reached only the totals",
				  LIGHTEN_LOAD },
	[LOSS_MARK_DROPPED] = { "mark_dropped", "beginnings and ends of regions that were dropped",
				LIGHTEN_LOAD },
	[LOSS_CALL_DROPPED] = { "call_dropped", "mmap calls and lock waits that were dropped",
				LIGHTEN_LOAD },
	[LOSS_THREAD_DROPPED] = { "thread_dropped", "ended threads whose own totals were dropped",
				  LIGHTEN_LOAD },
	[LOSS_EVENT_LOG] = { "event_log", "records that the event log's socket did not take",
			     NULL },
};
