/*
 * One image's samples on their way to the sink. A hot caller's sample may stand for a million
 * blocks, and live for a microsecond. So such a sample counts as live only once it has reached an
 * age, and otherwise reaches the sink together with its free.
 */
#pragma once

#include "heap/sink.h"

struct samples {
	struct image *image;
	GHashTable *live; /* struct sample, by its address and serial */
	GQueue waiting;	  /* those of them that the sink has not seen, the oldest first */
	GHashTable
		*scores; /* for each stack: its samples, less twice those that were freed young */
	uint64_t live_blocks;
	uint64_t live_bytes;
	uint64_t peak_bytes;
};

void samples_init(struct samples *samples, struct image *image);
void samples_clear(struct samples *samples);

void samples_allocated(struct samples *samples, const struct block_event *event,
		       struct stack_ref stack);
void samples_freed(struct samples *samples, const struct block_event *event);
/* Call it only when every free up to now_ns has been given. */
void samples_age(struct samples *samples, uint64_t now_ns);
/* As sink_reconcile(). */
void samples_reconcile(struct samples *samples, uint64_t before_ns,
		       bool (*is_live)(uint64_t address, uint16_t serial, void *context),
		       void *context);
/* Corrects the totals that the probes have counted. */
void samples_set_totals(const struct samples *samples);
