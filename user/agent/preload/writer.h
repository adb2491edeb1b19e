/* One thread's end of its ring. */
#pragma once

#include "agent/preload/walk.h"

/* Zeroed in a fork's child. After its thread has ended, another thread may reuse a writer. */
struct ring_writer {
	uint8_t *ring;
	struct ring_ends *ends;
	uint32_t head;
	uint32_t limit;	  /* the head may reach this without a look at the tail */
	uint64_t busy_sp; /* of the hook that is writing, or 0 */
	uint32_t seen_code_changes;
	_Atomic pid_t tid;
	struct walker walker;
	/* Not 0 while the thread follows pointers that it does not trust; see readable.h. */
	_Atomic uint32_t reading;
	uint32_t readings;
	uint32_t python_frame_count; /* in its last record of them */
	bool has_unsent_python_frames;
	struct python_search python_search;
	struct python_frame python_frames[PYTHON_MAX_FRAMES];
};

struct thread_body describe_thread(void);

struct ring_writer *writer_acquire_slowly(uint64_t sp);
bool writer_make_room(struct ring_writer *writer, uint32_t bytes);
/* Waits until heaptap has dealt with all that was written. */
void writer_flush(struct ring_writer *writer);

/* NULL, with the record counted as dropped, if there is no ring, or a signal came in mid-record. */
HOT_INLINE struct ring_writer *writer_acquire(uint64_t sp)
{
	struct ring_writer *writer = thread.writer;

	if (UNLIKELY(!writer || !writer->ring || writer->busy_sp))
		return writer_acquire_slowly(sp);
	writer->busy_sp = sp;
	atomic_signal_fence(memory_order_seq_cst);
	return writer;
}

HOT_INLINE void writer_release(struct ring_writer *writer)
{
	atomic_signal_fence(memory_order_seq_cst);
	writer->busy_sp = 0;
}

/* Larger than the stamp of every record that this thread could have seen the effects of. */
HOT_INLINE uint64_t stamp_now(void)
{
	if (library.settings.ticks_give_order)
		return LOAD(image.has_threads, relaxed) ? ticks_after_loads() : ticks_now();

	const uint64_t now = ticks_now();
	uint64_t last = LOAD(image.last_stamp, relaxed);
	uint64_t stamp;

	do
		stamp = now > last ? now : last + 1;
	while (!atomic_compare_exchange_weak(&image.last_stamp, &last, stamp));
	return stamp;
}

/* Starts a record with its body. Returns where its extra bytes go, or NULL if it was dropped. */
HOT_INLINE void *writer_begin(struct ring_writer *writer, struct ring_record record,
			      const void *body, uint32_t extra_bytes)
{
	const uint32_t body_bytes = record_body_bytes(record.kind);
	const uint32_t bytes = sizeof(record) + body_bytes + extra_bytes;

	if (UNLIKELY(writer->limit - writer->head < bytes) && !writer_make_room(writer, bytes))
		return NULL;

	struct ring_record *place =
		(struct ring_record *)(writer->ring + writer->head % RING_BYTES);

	record.words = bytes / 8;
	record.stamp = stamp_now();
	*place = record;
	if (body)
		__builtin_memcpy(place + 1, body, body_bytes);
	writer->head += bytes;
	return (char *)(place + 1) + body_bytes;
}

HOT_INLINE void writer_publish(struct ring_writer *writer)
{
	STORE(writer->ends->head, writer->head, release);
}

HOT_INLINE bool writer_put(struct ring_writer *writer, enum ring_record_kind kind, const void *body)
{
	if (!writer_begin(writer, (struct ring_record){ .kind = kind }, body, 0))
		return false;
	writer_publish(writer);
	return true;
}

/* Each of these three does the whole job, from acquiring the thread's writer to releasing it. */
HOT_INLINE void write_record(enum ring_record_kind kind, const void *body)
{
	struct ring_writer *writer = writer_acquire((uint64_t)__builtin_dwarf_cfa());

	if (UNLIKELY(!writer))
		return;
	writer_put(writer, kind, body);
	writer_release(writer);
}

void write_and_wait(enum ring_record_kind kind, const void *body);
void write_with_stack(enum ring_record_kind kind, const void *body, const struct caller *caller);
