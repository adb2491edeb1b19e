/* The allocator's entry points. Only a thread's outermost call counts. */
#pragma once

#include "bpf/counting.h"
#include "bpf/frames.h"

#define STRING_PIECE_BYTES (64 * 1024)
#define MAX_STRING_PIECES 64

ARRAY(string_sink, char[STRING_PIECE_BYTES], 1, 0);

static __always_inline bool is_inside_call(const struct thread_state *thread,
					   const struct call_frame *frame)
{
	return thread->call.shape.action != CALL_FREE &&
	       is_within(&thread->call.frame, frame, ALLOCATOR_DEPTH_BYTES);
}

static __always_inline __u64 distance(__u64 one, __u64 other)
{
	return one > other ? one - other : other - one;
}

/*
 * A call that comes from the program's side is a hook's, or else follows a longjmp out of the
 * allocator that has left the old frame untouched. Only the outer call's return can tell.
 */
static __always_inline void pass_over_inner_call(struct thread_state *thread,
						 const struct call_frame *frame)
{
	const struct call_frame *outer = &thread->call.frame;

	if (frame->sp != outer->sp && distance(frame->return_pc, outer->return_pc) <
					      distance(frame->return_pc, outer->probe_pc)) {
		thread->call.doubtful_calls++;
		count_loss(PROBE_LOSS_RESULT_UNREAD);
	}
}

/* Some builds have classes between the multiples of 16, which user space need not know of. */
static __always_inline __u64 jemalloc_bytes(const struct size_map *map, __u64 address)
{
	__u64 leaf = read_word(map->root + size_map_root_offset(map, address));

	if (map->is_deep)
		leaf = read_word(leaf + size_map_node_offset(map, address));

	const __u64 place = leaf + size_map_leaf_offset(map, address);
	const __u64 entry = read_word(place);

	if (!(entry & SIZE_MAP_RECORD_MASK))
		return 0;

	const __u64 size_class = map->is_deep ? read_word(place + 8) >> SIZE_MAP_DEEP_CLASS_SHIFT
					      : entry >> SIZE_MAP_ADDRESS_BITS;
	const __u64 size = read_word(map->class_sizes + size_class * sizeof(__u64));

	return (size + 15) & BLOCK_LOW_MASK & ~15ULL;
}

/* What the allocator set aside for a block whose allocation we did not see, or 0. */
static __noinline __u64 chunk_bytes(const struct context *context, __u64 address)
{
	const __u8 allocator = context->thread->call.shape.allocator;

	if (allocator == ALLOCATOR_GLIBC)
		return read_word(address - 8) & BLOCK_LOW_MASK & ~7ULL;
	if (allocator == ALLOCATOR_JEMALLOC && context->image->size_map.root)
		return jemalloc_bytes(&context->image->size_map, address);
	return 0;
}

static __always_inline __u64 requested_size(const struct cpu_state *cpu,
					    const struct call_shape *shape)
{
	const __u64 size = argument(cpu, shape->size_arg);

	if (!shape->count_arg)
		return size;

	const __u64 count = argument(cpu, shape->count_arg);

	/* A product that wraps round to 0 must not make a failed realloc look like a free. */
	return size * count ?: size && count;
}

/* Counts the NUL too. No helper only measures, so all threads copy to one unread buffer. */
VERIFIED_ONCE __u64 string_bytes(__u64 address)
{
	void *piece = array_at(&string_sink, 0);
	__u64 length = 0;

	for (int i = 0; piece && i < MAX_STRING_PIECES; i++) {
		const int copied = bpf_probe_read_user_str(piece, STRING_PIECE_BYTES,
							   (void *)(address + length));

		if (copied <= 0)
			break;
		if (copied < STRING_PIECE_BYTES)
			return length + copied;
		length += STRING_PIECE_BYTES - 1;
	}
	count_loss(PROBE_LOSS_RESULT_UNREAD);
	return length;
}

static __always_inline void begin_call(struct thread_state *thread, const struct cpu_state *cpu,
				       const struct call_frame *frame,
				       const struct call_shape *shape)
{
	thread->call.frame = *frame;
	thread->call.shape = *shape;
	thread->call.doubtful_calls = 0;
	thread->call.pointer = argument(cpu, shape->pointer_arg) & POINTER_MASK;
	thread->call.size = requested_size(cpu, shape);
	save_caller(&thread->caller, cpu, frame);
}

/*
 * An allocator may call its own entry points: glibc to free a thread's cache at its exit, mimalloc
 * also to make a thread's records.
 */
static __always_inline bool is_own_call(const struct call_frame *frame,
					const struct call_shape *shape)
{
	const __u64 below = (__u64)shape->own_code_below * OWN_CODE_UNIT;
	const __u64 above = (__u64)shape->own_code_above * OWN_CODE_UNIT;

	return frame->return_pc - frame->probe_pc + below < below + above;
}

/* Another thread can be given the address before the call returns, so the block goes now. */
static __always_inline void release_block(const struct context *context, bool is_forwarded)
{
	struct thread_state *thread = context->thread;
	const __u64 address = thread->call.pointer;
	const __u64 block = live_remove(block_key(context, address));

	if (thread->call.shape.action != CALL_FREE) {
		thread->call.old_block = block;
		thread->call.old_chunk_bytes = block ? 0 : chunk_bytes(context, address);
	} else if (block) {
		count_free(context, address, block);
	} else if (!is_forwarded && !is_own_call(&thread->call.frame, &thread->call.shape)) {
		count_unmatched_free(context, address,
				     chunk_bytes(context, address) ?: thread->call.size);
	}
}

static __always_inline void enter_allocator(const struct context *context,
					    const struct cpu_state *cpu,
					    const struct call_frame *frame,
					    const struct call_shape *shape)
{
	struct thread_state *thread = context->thread;
	/* From glibc 2.42, free sets up a thread's cache and then jumps back to its own start. */
	const bool follows_free = thread->call.shape.action == CALL_FREE &&
				  (thread->call.frame.probe_pc != frame->probe_pc ||
				   thread->call.frame.return_pc == frame->return_pc);
	/* A shim that adds a header passes another address on. */
	const bool is_under_shim = follows_free &&
				   thread->call.shape.allocator != shape->allocator &&
				   is_within(&thread->call.frame, frame, FREE_DEPTH_BYTES);
	const __u64 last_pointer = thread->call.pointer;

	begin_call(thread, cpu, frame, shape);
	/* One way to free may call another, and we do not see the first one end. */
	if (thread->call.pointer && shape->action != CALL_ALLOCATE_INTO)
		release_block(context, is_under_shim || (follows_free &&
							 thread->call.pointer == last_pointer));
}

/* The block that a call has returned, or 0. */
static __always_inline __u64 block_returned(const struct thread_state *thread, __u64 result)
{
	switch (thread->call.shape.action) {
	case CALL_ALLOCATE_INTO:
		if ((__u32)result)
			return 0;
		if ((int)bpf_probe_read_user(&result, sizeof(result), (void *)thread->call.pointer))
			count_loss(PROBE_LOSS_RESULT_UNREAD);
		return result;
	case CALL_RESIZE:
		return result >= thread->call.size ? thread->call.pointer : 0;
	default:
		return result;
	}
}

/* Returns the block to count, or 0. */
static __always_inline __u64 finish_call(const struct context *context, __u64 result)
{
	struct thread_state *thread = context->thread;
	const __u8 action = thread->call.shape.action;
	const __u64 address = block_returned(thread, result) & POINTER_MASK;
	const __u64 old = action == CALL_ALLOCATE_INTO ? 0 : thread->call.pointer;
	const bool only_frees = old && !thread->call.size && action != CALL_EXPAND;

	if (!address && !only_frees)
		count_failure(context);
	if (address && copies_string(&thread->call.shape))
		thread->call.size = string_bytes(address);
	if (!old)
		return address;
	if (!address && !only_frees && action != CALL_REALLOCATE_OR_FREE) {
		if (thread->call.old_block)
			keep_block(context, old, thread->call.old_block);
	} else if (thread->call.old_block) {
		count_free(context, old, thread->call.old_block);
	} else {
		count_unmatched_free(context, old, thread->call.old_chunk_bytes);
	}
	return address;
}

/* An operator new that never returned has thrown. A failure inside it is counted already. */
static __always_inline void abandon_new(const struct context *context)
{
	if (context->thread->new_call.frame.sp && !context->thread->new_call.inner_failed)
		count_failure(context);
	context->thread->new_call.frame.sp = 0;
}

/* Other calls inside a new count, since a throw would leave them suppressed for good. */
static __always_inline bool is_own_call_in_new(const struct thread_state *thread,
					       const struct call_frame *frame,
					       const struct call_shape *shape)
{
	return is_own_call(frame, shape) && shape->action != CALL_FREE &&
	       is_within(&thread->new_call.frame, frame, ALLOCATOR_DEPTH_BYTES);
}

static __always_inline void enter_new(const struct context *context, const struct cpu_state *cpu,
				      const struct call_frame *frame,
				      const struct call_shape *shape)
{
	struct thread_state *thread = context->thread;

	if (thread->new_call.frame.probe_pc != frame->probe_pc &&
	    is_within(&thread->new_call.frame, frame, FREE_DEPTH_BYTES))
		return;
	abandon_new(context);
	thread->new_call.frame = *frame;
	thread->new_call.size = requested_size(cpu, shape);
	thread->new_call.allocator = shape->allocator;
	thread->new_call.function = shape->function;
	thread->new_call.inner_block = 0;
	thread->new_call.inner_failed = false;
	thread->call.frame.sp = 0;
	thread->call.shape = *shape;
	thread->call.size = thread->new_call.size;
	save_caller(&thread->caller, cpu, frame);
}

/* entry_sp is that of the call that is returning. */
static __always_inline void leave_allocator(const struct context *context,
					    const struct cpu_state *cpu, __u64 entry_sp,
					    __u64 result)
{
	struct thread_state *thread = context->thread;
	const bool ends_new = thread->new_call.frame.sp == entry_sp;
	__u64 address = 0;

	if (thread->call.frame.sp == entry_sp && thread->call.shape.action != CALL_FREE) {
		thread->call.frame.sp = 0;
		if (thread->call.doubtful_calls)
			add_losses(PROBE_LOSS_RESULT_UNREAD, -thread->call.doubtful_calls);
		if (thread->call.shape.action != CALL_TRIM)
			address = finish_call(context, result);
	} else if (ends_new && thread->new_call.inner_block != (result & POINTER_MASK)) {
		address = result & POINTER_MASK;
		thread->call.size = thread->new_call.size;
		thread->call.shape.allocator = thread->new_call.allocator;
		thread->call.shape.function = thread->new_call.function;
		save_caller(&thread->caller, cpu, &thread->new_call.frame);
	}
	if (ends_new && !result) /* scudo's returns NULL where others throw */
		abandon_new(context);
	if (ends_new)
		thread->new_call.frame.sp = 0;
	if (address)
		count_allocation(context, address, thread->call.size, thread->call.shape.allocator);
}
