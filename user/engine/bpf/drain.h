/* Reads task events and the ring's records, and closes ended images, in that order. */
#pragma once

#include "engine/bpf/bpf_engine.h"

/* The ptrace follower's hooks; context is the engine. */
void drain_task_events(void *context);
void drain_before_exit(struct image *image, void *context);

/* Reads the task events and a batch of records. Returns true if more are waiting. */
bool drain_batch(struct bpf_engine *self);
/* Reads all that has happened so far. */
void drain_all(struct bpf_engine *self);

/* After lost records, the kernel's table tells which of the blocks that we know are still live. */
void drain_reconcile(struct bpf_engine *self, struct image *image);
/* Each lost free leaves a block in the sites' tables, which must not grow without end. */
void drain_reconcile_if_bloated(struct bpf_engine *self);

/* Marks an image as untraced if it is loaded and has no allocator. */
void drain_judge_allocator(struct bpf_engine *self, struct image *image);
void drain_close_ended_images(struct bpf_engine *self);
