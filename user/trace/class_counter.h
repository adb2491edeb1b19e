/*
 * Where the frees of blocks from before the trace are unseen or have no size, only the allocator's
 * reader can tell a full cache from a leak. This has it count such heaps, on a thread of its own.
 */
#pragma once

#include "heap/recording.h"

struct class_counter;

/* room_bytes is how much memory one reading may take. */
struct class_counter *class_counter_new(uint64_t room_bytes);
void class_counter_free(struct class_counter *counter);

/* Hands over a count that has ended, and starts the next one if it is due. */
void class_counter_poll(struct class_counter *counter, const struct recording *recording);
/* Call this before an image is freed. */
void class_counter_forget(struct class_counter *counter, const struct image *image);
/* Counts each such heap a last time, and returns when that is done. */
void class_counter_finish(struct class_counter *counter, const struct recording *recording);
