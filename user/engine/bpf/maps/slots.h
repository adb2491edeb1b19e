/* The slots in which the kernel counts for each image, and which process counts in which. */
#pragma once

#include "engine/bpf/maps/live_table.h"
#include "heap/recording.h"

struct slot {
	uint32_t index;
	volatile struct image_counts *counts;
	struct image *image;	 /* NULL while the slot is free or spare */
	uint64_t living_cost_ns; /* of the threads that have not ended */
	uint64_t lost_records;	 /* at the last reconciliation */
};

struct slots;

struct error *slots_new(struct programs *programs, struct live_table *blocks, struct slots **out);
void slots_free(struct slots *slots);

/* A zeroed slot, which is not yet counting. */
struct error *slots_take(struct slots *slots, struct slot **out);
/* Writes the process's identity into the slot. errnum is ESRCH if the process is gone. */
struct error *slots_introduce(struct slots *slots, struct slot *slot, pid_t pid);
/* From now on the new threads of the slot's process count in the slot. */
struct error *slots_bind(struct slots *slots, const struct slot *slot);
/* The slot's records must have been read. A process that lives on may have another slot by now. */
void slots_release(struct slots *slots, struct slot *slot, bool lives_on);

/* From now on a process that has probes and no slot claims one itself, and sends a TASK_CLAIM. */
void slots_offer_spares(struct slots *slots);
/* For every slot that has been taken so far, spares too. */
void slots_set_counting(struct slots *slots, bool is_counting);
/* Takes the slot of a TASK_CLAIM. NULL if the slot has been taken or voided already. */
struct slot *slots_take_claimed(struct slots *slots, uint32_t index, uint16_t tag);
/* After lost task events: makes each claiming process claim again. Returns their number.
 */
unsigned slots_void_claims(struct slots *slots);

/* NULL unless the slot has an image. */
struct slot *slots_at(const struct slots *slots, uint32_t index);
uint64_t slots_added_bytes(const struct slots *slots);

/* Copies the totals and histograms. */
void slot_read_counts(const struct slot *slot, struct process *process);
