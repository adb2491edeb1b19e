/*
 * The one way from an engine into a recording. Engines report events and losses here, and touch no
 * table themselves. The BPF engine keeps its totals in the kernel (bpf/counting.h); an engine that
 * keeps none reports its blocks through counters.h, which adds them up and passes them on.
 */
#pragma once

#include "heap/recording.h"

/* Returns the size of an earlier block at the address, whose free was missed; else UNMEASURED. */
uint64_t sink_allocated(struct image *image, const struct block_event *event,
			struct stack_ref stack);
/* Also due for each allocation inside a region. stack is NULL if the block was not sampled. */
void sink_allocated_in_region(struct image *image, uint32_t tid, uint64_t size,
			      const struct stack_ref *stack);
/* Returns the block's size, or UNMEASURED if its allocation was never reported. */
uint64_t sink_freed(struct image *image, const struct block_event *event);
/* See site_table_freed_unmatched(). */
void sink_freed_unmatched(struct image *image, const struct block_event *event, uint64_t weight);

/* For an engine that can look some events ahead: hides the cache miss in a large table. */
static inline void sink_prefetch(const struct image *image, uint64_t address)
{
	site_table_prefetch(image->sites, address);
}

/* See region_table_begin(). name is NULL at a region's end. */
void sink_region_mark(struct image *image, uint32_t tid, uint32_t depth, const char *name,
		      const struct thread_counts *counts);
void sink_map_call(struct image *image, const struct map_call *call);
void sink_lock_wait(struct image *image, const struct wait_event *event);
/* A thread's counts: final ones, or those so far, which last until living_threads is emptied. */
void sink_thread(struct image *image, uint32_t tid, const char *name,
		 const struct thread_counts *counts, bool has_ended);

/* The allocator's own calls of mmap and its kin will not be reported. */
void sink_miss_allocator_maps(struct image *image);
/* Some of the image's events were lost, so figures that need every event become UNMEASURED. */
void sink_lost_events(struct image *image);
/* After lost events: drops the blocks from before before_ns that the engine no longer holds. */
void sink_reconcile(struct image *image, uint64_t before_ns,
		    bool (*is_live)(uint64_t address, uint16_t serial, void *context),
		    void *context);
uint64_t sink_memory_bytes(const struct image *image);

void sink_count_loss(struct profile *profile, enum loss loss, uint64_t count);
/*
 * For losses that an engine counts anew for each snapshot: these replace those of the last call.
 * some_joined_late asks for a LOSS_JOINED_LATE of at least 1.
 */
void sink_set_recounted_losses(struct recording *recording, const uint64_t counts[LOSS_COUNT],
			       bool some_joined_late);
