/* heaptap's end of one image's channel. The target can write anything there, at any time. */
#pragma once

#include "engine/engine.h"
#include "engine/preload/channel/code.h"
#include "engine/preload/channel/ticks.h"
#include "heap/counters.h"

/* heaptap's end of one thread's ring. */
struct ring_reader {
	const uint8_t *bytes;
	struct ring_ends *ends;
	uint32_t tail;
	uint32_t head;
	uint32_t settled_head; /* earlier records can be ordered: their causes are visible */
	uint32_t prefetched;
	struct ring_record next; /* a checked copy of the header at the tail */
	struct thread_counters thread;
	bool has_python_frames;
	uint32_t depth;
	stack_id stack[MAX_STACK_DEPTH + 1]; /* the remembered stack, at each depth */
};

struct channel_reader {
	const struct engine_settings *settings;
	struct image *image;
	struct channel *channel;
	uint32_t channel_bytes;
	struct image_code *code;
	struct tick_scale *scale;
	GPtrArray *rings;
	const struct ring_reader *exiting; /* the ring of a thread that waits to exit */
	uint32_t ring_limit;
	uint64_t dropped_records;
	uint64_t work_ns; /* what the records cost the target, as estimated */
	bool is_damaged;
	struct counters counters;
};

static inline struct ring_reader *ring_at(const struct channel_reader *reader, guint index)
{
	return reader->rings->pdata[index];
}

/* The caller sets the channel's settings, and then passes on and closes the descriptor. */
struct error *reader_new(const struct engine_settings *settings, struct image *image,
			 struct tick_scale *scale, int *channel_fd, struct channel_reader **out);
void reader_free(struct channel_reader *reader);

/* In merge.c: takes some records, in the order of their calls. Returns true if more are waiting. */
bool reader_advance(struct channel_reader *reader);
/* Takes all records that have been written so far. */
void reader_drain(struct channel_reader *reader);

void reader_export_counts(const struct channel_reader *reader);
/* Asks the kernel what the threads are called now. */
void reader_rename_threads(struct channel_reader *reader);
void reader_export_threads(const struct channel_reader *reader);
/* While the process is being held: reads everything that will end with the process. */
void reader_before_exit(struct channel_reader *reader);
/* The same, when the ring's thread is about to exit the process. */
void reader_hold_exiting(struct channel_reader *reader, const struct ring_reader *ring,
			 struct exit_body thread);
/* Once the image has ended: takes the last records, exports the counts, and frees the reader. */
void reader_finish(struct channel_reader *reader);

/* In records.c: acts on the ring's next record. Returns false if the record is invalid. */
bool record_apply(struct channel_reader *reader, struct ring_reader *ring, const uint8_t *body);
