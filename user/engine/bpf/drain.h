/* Takes in notices, records and the ends of images, and keeps the three in order. */
#pragma once

#include "engine/bpf/parts.h"

/* The holder's hooks; context is the engine. */
void intake_read_notices(void *context);
void intake_before_exit(struct image *image, void *context);

/* Reads the notices and a batch of records. Returns true if more are waiting. */
bool intake_take_turn(struct bpf_engine *self);
/* Reads all that has happened so far. */
void intake_catch_up(struct bpf_engine *self);

/* After lost records, the kernel's table tells which of the blocks that we know are still live. */
void intake_reconcile(struct bpf_engine *self, struct image *image);
/* Each lost free leaves a block in the sites' tables, which must not grow without end. */
void intake_reconcile_if_bloated(struct bpf_engine *self);

/* Marks an image as untraced if it is loaded and has no allocator. */
void intake_judge_allocator(struct bpf_engine *self, struct image *image);
void intake_close_ended_images(struct bpf_engine *self);
