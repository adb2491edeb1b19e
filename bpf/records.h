/* Sends events, and copies of the stack, to user space. */
#pragma once

#include "bpf/goroutine_search.h"
#include "bpf/python/send.h"
#include "bpf/record_head.h"
#include "bpf/threads.h"

#define GUESSED_STACK_BYTES (64 * 1024)
#define MAIN_STACK_SPAN (8 << 20)

/* A wake-up costs as much as several records, so the reader gets one for each batch. */
VERIFIED_ONCE __u64 wake_flag(void)
{
	struct control *state = the_control();

	if (!state || !state->reader_asleep ||
	    bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < settings.wake_bytes)
		return BPF_RB_NO_WAKEUP;
	state->reader_asleep = false;
	return BPF_RB_FORCE_WAKEUP;
}

static __always_inline void wake_reader(void)
{
	struct probe_record record = { .kind = RECORD_WAKE };

	bpf_ringbuf_output(&ring, &record, sizeof(record), BPF_RB_FORCE_WAKEUP);
}

static __always_inline bool send_record(const struct thread_state *thread, __u64 labels,
					__u64 address, __u64 size)
{
	struct probe_record *record = bpf_ringbuf_reserve(&ring, sizeof(*record), 0);

	if (!record)
		return false;
	fill_head(record, thread, labels, address, size);
	bpf_ringbuf_submit(record, wake_flag());
	return true;
}

static __always_inline struct thread_record *
reserve_thread_record(const struct thread_state *thread, enum probe_record_kind kind, __u64 mark)
{
	struct thread_record *record = bpf_ringbuf_reserve(&ring, sizeof(*record), 0);

	if (record) {
		fill_head(&record->head, thread, label(kind, 0, 0), mark, thread->region_depth);
		record->counts = thread->counts;
	}
	return record;
}

struct stack_job {
	struct thread_state *thread;
	__u64 labels;
	__u64 address;
	__u64 size;
	__u64 start;
	__u64 bytes;
};

enum copy_outcome {
	COPY_SENT,
	COPY_NO_ROOM,
	COPY_HAS_HOLES
};

/*
 * One absent page fails a whole read, and a stack has those wherever a large local variable was
 * never touched. Read in pieces, they come out as the zeros that they are.
 */
static __always_inline enum copy_outcome send_copy(const struct stack_job *job,
						   const __u64 capacity, const bool in_pieces)
{
	struct stack_record *record = bpf_ringbuf_reserve(&ring, sizeof(*record) + capacity, 0);
	__u64 bytes = job->bytes;

	if (!record)
		return COPY_NO_ROOM;
	asm volatile(""
		     : "+r"(bytes)); /* or the compiler drops the bound that the verifier needs */
	if (bytes > capacity)
		bytes = capacity;
	if (in_pieces) {
#pragma nounroll
		for (__u64 done = 0; done < capacity && done < bytes; done += STACK_PIECE)
			bpf_probe_read_user(record->copy + done, STACK_PIECE,
					    (void *)(job->start + done));
	} else if (capacity && (int)bpf_probe_read_user(record->copy, bytes, (void *)job->start)) {
		bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
		return COPY_HAS_HOLES;
	}
	fill_head(&record->head, job->thread, job->labels, job->address, job->size);
	if ((__u8)job->labels == RECORD_MAP_CALL) {
		record->head.action = job->thread->side_call.action;
		__builtin_memcpy(record->arguments, job->thread->side_call.arguments,
				 sizeof(record->arguments));
	} else {
		record->head.action = job->thread->call.shape.action;
		record->head.function = job->thread->call.shape.function;
	}
	record->registers = job->thread->caller;
	record->copy_address = job->start;
	record->copy_bytes = job->bytes;
	bpf_ringbuf_submit(record, wake_flag());
	return COPY_SENT;
}

/* A record's size must be a constant, so there is one of each of these sizes. */
#define SEND_IF_FITS(job, capacity, in_pieces)                      \
	do {                                                        \
		if ((job)->bytes <= (capacity))                     \
			return send_copy(job, capacity, in_pieces); \
	} while (0)

static __always_inline enum copy_outcome send_whole(const struct stack_job *job)
{
	SEND_IF_FITS(job, 512, false);
	SEND_IF_FITS(job, 1024, false);
	SEND_IF_FITS(job, 2048, false);
	SEND_IF_FITS(job, 4096, false);
	SEND_IF_FITS(job, 8192, false);
	SEND_IF_FITS(job, 12288, false);
	SEND_IF_FITS(job, 16384, false);
	SEND_IF_FITS(job, 32768, false);
	return COPY_HAS_HOLES;
}

static __always_inline enum copy_outcome send_in_pieces(struct stack_job *job)
{
	job->bytes += job->start % STACK_PIECE;
	job->start -= job->start % STACK_PIECE;
	SEND_IF_FITS(job, 16384, true);
	SEND_IF_FITS(job, 32768, true);
	SEND_IF_FITS(job, GUESSED_STACK_BYTES, true);
	if (job->bytes > MAX_STACK_BYTES)
		job->bytes = MAX_STACK_BYTES;
	return send_copy(job, MAX_STACK_BYTES, true);
}

/* Sends the stack from thread->caller up to its outermost frame. The last flag is has_holes. */
VERIFIED_ONCE int send_stack_part(__u64 labels, __u64 address, __u64 size, __u64 bytes,
				  __u64 has_holes)
{
	struct stack_job job = { known_thread(), labels, address, size, 0, bytes };

	if (!job.thread)
		return COPY_NO_ROOM;
	job.start = job.thread->caller.sp;
	if (!(labels >> 8 & RECORD_HAS_STACK)) {
		job.bytes = 0;
		return send_copy(&job, 0, false);
	}
	if (!settings.stack_room_bytes)
		return COPY_NO_ROOM;
	return has_holes ? send_in_pieces(&job) : send_whole(&job);
}

/* Above a thread's stack there is mostly a guard, and then the untouched end of the next one. */
VERIFIED_ONCE __u64 guess_extent(__u64 piece)
{
	__u64 bytes = GUESSED_STACK_BYTES;
	char byte;

	while (bytes > STACK_PIECE &&
	       (int)bpf_probe_read_user(&byte, 1, (void *)(piece + bytes - 1)))
		bytes -= STACK_PIECE;
	return bytes;
}

/*
 * Given the place of the return address into Go, or 0. Returns RECORD_HAS_GOROUTINE, 0 if no
 * goroutine has called, or -1 if the ring has no room.
 */
VERIFIED_ONCE int send_goroutine(__u64 place)
{
	struct context context;
	const __u64 slot = place && find_context(&context)
				   ? goroutine_slot_above(place, context.image->go.goroutine_slot)
				   : 0;

	if (!slot)
		return 0;

	const __u64 labels = label(RECORD_GOROUTINE, RECORD_HAS_STACK, 0);
	const __u64 depth = read_word(slot + GO_DEPTH_FROM_GOROUTINE);
	struct caller_registers *caller = &context.thread->caller;
	const __u64 pc = caller->pc, sp = caller->sp;

	caller->pc = read_word(place);
	caller->sp = read_word(read_word(slot) + __builtin_offsetof(struct goroutine, stack_high)) -
		     depth;

	int outcome = send_stack_part(labels, slot, 0, depth, false);

	if (outcome == COPY_HAS_HOLES)
		outcome = send_stack_part(labels, slot, 0, depth, true);
	caller->pc = pc;
	caller->sp = sp;
	return outcome == COPY_SENT ? RECORD_HAS_GOROUTINE : -1;
}

/* False if the ring has no room for stacks: what is left is kept for records without one. */
static __always_inline bool send_with_stack(const struct context *context, __u64 labels,
					    __u64 address, __u64 size)
{
	if (!settings.stack_room_bytes)
		return false;

	const __u64 sp = context->thread->caller.sp;
	const __u64 piece = sp - sp % STACK_PIECE;
	const __u64 key = piece | (__u64)context->thread->tag << BLOCK_LOW_BITS;
	struct stack_extent *extent =
		array_at(&stack_extents, stack_extent_hash(key) & settings.extent_mask);
	struct stack_extent known = { .key = key, .bytes = context->image->main_stack_top - piece };
	int outcome = COPY_HAS_HOLES;

	if (!extent || bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > settings.stack_room_bytes) {
		count_loss(PROBE_LOSS_STACK);
		return false;
	}

	const int python_flag = context->image->python.runtime ? send_python_frames() : 0;

	if (python_flag < 0) {
		count_loss(PROBE_LOSS_STACK);
		return false;
	}
	labels |= label(0, python_flag, 0);
	if (extent->key == key && piece + extent->bytes >= sp)
		known = *extent;
	else if (context->image->main_stack_top - sp > MAIN_STACK_SPAN)
		*extent = known = (struct stack_extent){ key, guess_extent(piece), false, true };

	const __u64 bytes = piece + known.bytes - sp;
	const int go_flag = context->image->go.code_bytes ? send_goroutine(find_go_call(bytes)) : 0;

	if (go_flag < 0) {
		count_loss(PROBE_LOSS_STACK);
		return false;
	}
	labels |= label(0, go_flag, 0);
	labels |= label(0, RECORD_HAS_STACK | (known.is_guess ? RECORD_EXTENT_GUESSED : 0), 0);
	if (!known.has_holes) {
		outcome = send_stack_part(labels, address, size, bytes, false);
		known.has_holes = true;
		if (outcome == COPY_HAS_HOLES)
			*extent = known;
	}
	if (outcome == COPY_HAS_HOLES)
		outcome = send_stack_part(labels, address, size, bytes, true);
	if (outcome != COPY_SENT)
		count_loss(PROBE_LOSS_STACK);
	return outcome == COPY_SENT;
}
