/*
 * Reads the memory of a trace's images: now and then on a worker thread, and once at their end.
 * A reading replaces process->memory, whose rss_bytes and ledger must then be left as they are.
 */
#pragma once

#include "trace/footprint_history.h"
#include "trace/leak_search.h"

struct memory_sampler;

/* Every reading also goes into the history, which must outlive the sampler. */
/* room_bytes is how much memory one reading may take. */
struct memory_sampler *memory_sampler_new(struct footprint_history *history, uint64_t room_bytes);
/* Cancels a reading that is under way. */
void memory_sampler_free(struct memory_sampler *sampler);

/*
 * Call after adding each interval's timeline samples. Never waits. A finished reading also
 * goes into the sample at which it began. Readings are spaced to use 1.5% of a core.
 */
void memory_sampler_poll(struct memory_sampler *sampler, struct recording *recording);

/*
 * An image's last reading, made on this thread, with the bytes that its sites pin. Its counts
 * should be up to date and its events drained. If its memory is gone, the previous reading stays.
 * The reading goes into the timeline's last sample, where the growth verdict finds it.
 */
void memory_sampler_read_now(struct memory_sampler *sampler, const struct recording *recording,
			     struct image *image);

/*
 * The last reading of an image held at its exit, followed by the search unless that is NULL. If
 * they take long, they go on while image->is_being_read.
 */
void memory_sampler_read_held(struct memory_sampler *sampler, const struct recording *recording,
			      struct image *image, struct figure rss_bytes,
			      struct leak_search *search);

/* Call for every image before recording_end_image(). */
void memory_sampler_forget(struct memory_sampler *sampler, struct image *image);

/* Puts the last readings into a snapshot: their times, the timelines' ends, the sites' pins. */
void memory_sampler_apply_pins(const struct memory_sampler *sampler,
			       const struct recording *recording, struct profile *snapshot);
