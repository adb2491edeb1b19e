/* Reads the kernel's maps into the recording: counts, threads, costs and losses. */
#pragma once

#include "engine/bpf/follow/images.h"

/* The allocator, totals, histograms and overhead. */
void read_image_counts(struct image *image);

struct image_doubts {
	bool joined_late;
	bool not_followed;
};

/* Why the image's counts may be too low. Ask once they are final, or a snapshot is due. */
struct image_doubts read_image_doubts(const struct image *image);
/* Reports the probes' losses so far, and the doubts about running images. */
void read_losses(const struct programs *programs, struct recording *recording,
		 bool may_have_missed);

/* Replaces the living threads of every image, and what they have paid for probes. */
void read_living_threads(const struct programs *programs, const struct slots *slots,
			 const struct recording *recording);
