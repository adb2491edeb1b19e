/* Reads the kernel's maps into the recording: counts, threads, costs and losses. */
#pragma once

#include "engine/bpf/follow/images.h"

/* The allocator, totals, histograms and overhead. */
void read_image_counts(struct image *image);
/* Whether the image's counts can be believed, once they are final or a snapshot is due. */
void add_image_doubts(const struct image *image, uint64_t *losses);
/* Adds what the probes have counted as lost. */
void add_probe_losses(const struct programs *programs, uint64_t *losses);

/* Replaces the living threads of every image, and what they have paid for probes. */
void read_living_threads(const struct programs *programs, const struct slots *slots,
			 const struct recording *recording);

struct overhead_meter {
	GHashTable *cost_by_task;
	uint64_t time_ns;
	uint64_t ended_cost_ns;
	uint64_t ended_life_ns;
};

/* The largest share of a thread's time that probes took since the previous call. */
double read_overhead(const struct programs *programs, struct overhead_meter *meter);
