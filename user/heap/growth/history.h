/*
 * When blocks came and went, by site and by size class. Time is kept in windows, which merge in
 * pairs when all are used, so five days take no more memory than five seconds. Only frees are
 * recorded here. A census adds the blocks that are still live.
 */
#pragma once

#include "base/flat_table.h"
#include "heap/growth/trend.h"
#include "memory/size_classes.h"
#include "profile/profile.h"
#include "stacks/stack_budget.h"

enum series_index {
	SERIES_NEW = 0,		    /* plus a class: at the sizes that the allocator rounds up to */
	SERIES_OLD = BLOCK_CLASSES, /* the same for freed blocks from before the trace */
	SERIES_UNSIZED = 2 * BLOCK_CLASSES, /* old blocks of unknown size, as one byte each */
	SERIES_SITE,			    /* plus a site's index: at requested sizes */
};

struct aged_block {
	uint32_t site;
	uint64_t size;
	uint64_t weight; /* how many blocks it stands for */
	uint64_t born_ns;
};

struct series {
	/* From one window's mean level to the next. NULL while the blocks were few and brief. */
	double *changes;
	double ignored_byte_ns;
};

/* The bytes of one series that were born in one window and freed in a much later one. */
struct cohort {
	uint64_t key;
	double bytes;
};

/* What the allocator's reader found in use, at the sizes of history_rounded_size(). */
struct class_reading {
	uint64_t time_ns;
	double bytes[BLOCK_CLASSES];
	double untraced_bytes[BLOCK_CLASSES]; /* less the trace's own blocks, which leaves old ones
					       */
};

struct history {
	const struct process *process;
	struct stack_budget *budget;
	bool is_heap; /* else the blocks are mappings, which all have class 0 */
	GArray *series;
	struct flat_table cohorts;
	GArray *class_readings; /* about one in a window, at most */
	uint64_t window_ns;
	double old_blocks;
	double old_bytes[BLOCK_CLASSES];
};

/* Windows count from 1 here, so that 0 is the time before the trace. */
static inline uint64_t cohort_key(uint64_t series, unsigned born, unsigned freed)
{
	return series << 16 | born << 8 | freed;
}

void history_init(struct history *history, const struct process *process,
		  struct stack_budget *budget, bool is_heap);
void history_clear(struct history *history);

void history_freed(struct history *history, const struct aged_block *block, uint64_t time_ns);
/* A block from before the attach or fork. The size may be UNMEASURED. */
void history_freed_old(struct history *history, uint64_t size, uint64_t weight, uint64_t time_ns);
/* traced_bytes has the trace's blocks that were live at the time, at rounded sizes. */
void history_add_counts(struct history *history, const struct class_counts *counts,
			const double traced_bytes[BLOCK_CLASSES], uint64_t time_ns);

/* Whether the engine reports no frees of blocks from before the trace. */
static inline bool history_misses_old_frees(const struct history *history)
{
	return history->is_heap && history->process->origin != ORIGIN_EXEC &&
	       !is_measured(history->process->totals.unmatched_frees);
}

/* Merges windows until the time lies in one. Returns the time in windows. */
double history_position(struct history *history, uint64_t time_ns);
/* What the allocator makes of a requested size. */
uint64_t history_rounded_size(const struct history *history, uint64_t size);
unsigned history_class(const struct history *history, uint64_t rounded_size);
