/* The slots in which the kernel counts for each image, and which process counts in which. */
#pragma once

#include "engine/bpf/block_table.h"
#include "heap/recording.h"

struct slot {
	uint32_t index;
	struct process_key key;
	volatile struct image_counts *counts;
	struct image *image;	 /* NULL while it is free */
	uint64_t living_cost_ns; /* of the threads that have not ended */
	uint64_t lost_records;	 /* at the last reconciliation */
};

struct slots;

struct error *slots_new(struct programs *programs, struct block_table *blocks, struct slots **out);
void slots_free(struct slots *slots);

/* From now on the process's new threads belong to a zeroed slot, which is not yet counting. */
struct error *slots_take(struct slots *slots, pid_t pid, struct slot **out);
/* Its records must have been read. */
void slots_release(struct slots *slots, struct slot *slot);
/* NULL unless it is taken. */
struct slot *slots_at(const struct slots *slots, uint32_t index);
uint64_t slots_added_bytes(const struct slots *slots);

/* Copies the totals and histograms. */
void slot_read_counts(const struct slot *slot, struct process *process);
