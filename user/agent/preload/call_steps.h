/* The steps of counting a call, shared by the hooks and by the reports of a sanitizer. */
#pragma once

#include "agent/preload/calls.h"
#include "agent/preload/sampler.h"
#include "agent/preload/symbols.h"
#include "agent/preload/writer.h"
#include "bpf/allocation_function.h"

struct call {
	struct call_shape shape;
	void *const *function; /* read late, since this call may start the library */
	const uint64_t *arguments;
	uint64_t *second_result; /* or NULL, if there is none */
	const struct caller *caller;
	const struct redirect *throwing;
	uint64_t own_bytes; /* the part of the size that only this library causes */
	bool is_from_allocator;
};

HOT_INLINE bool is_within(uint64_t address, uint64_t start, uint64_t end)
{
	return address >= start && address < end;
}

HOT_INLINE struct call redirected_call(const struct redirect *entry, const uint64_t *arguments,
				       const struct caller *caller)
{
	return (struct call){
		.shape = entry->shape,
		.arguments = arguments,
		.caller = caller,
		.throwing = entry->shape.action == CALL_NEW ? entry : NULL,
		.is_from_allocator = is_within(caller->pc, entry->code_start, entry->code_end),
	};
}

/* Whether the allocator itself calls. An sp, unlike a flag, recovers after a longjmp() out. */
HOT_INLINE bool is_inner_call(const struct caller *caller)
{
	extern HIDDEN const char __ehdr_start[], _end[];
	const struct redirect *throwing = thread.outer.throwing;

	if (LIKELY(caller->sp >= thread.outer.sp))
		return false;
	return !throwing || is_within(caller->pc, throwing->code_start, throwing->code_end) ||
	       is_within(caller->pc, (uint64_t)__ehdr_start, (uint64_t)_end);
}

HOT_INLINE uint64_t argument(const struct call *call, unsigned position)
{
	return position ? call->arguments[position - 1] : 0;
}

HOT_INLINE uint64_t requested_bytes(const struct call *call)
{
	uint64_t size = argument(call, call->shape.size_arg);

	if (call->shape.count_arg &&
	    __builtin_mul_overflow(size, argument(call, call->shape.count_arg), &size))
		return UINT64_MAX;
	return size - call->own_bytes;
}

HOT_INLINE bool is_sampling(void)
{
	return library.settings.sample_bytes;
}

/* Returns whether a record was written. */
HOT_INLINE bool note_result(uint64_t address, uint64_t size, enum allocation_function function,
			    const struct caller *caller)
{
	if (is_sampling()) {
		if (!sampler_picks(size))
			return false;
		if (address)
			sampler_remember((struct block_body){ address, size ?: 1 });
	}
	if (!is_counting())
		return false;
	if (LIKELY(address))
		write_with_stack(RECORD_ALLOCATED,
				 &(struct allocation_body){ address, size, function }, caller);
	else
		write_record(RECORD_FAILED, &(struct block_body){ .size = size });
	return true;
}

/* In a fork's child heaptap may not know the block. 0 if neither glibc nor the caller tells. */
HOT_INLINE uint64_t size_before_free(const struct call *call, uint64_t address)
{
	const bool is_glibc = call->shape.allocator == ALLOCATOR_GLIBC ||
			      (library.settings.has_chunk_headers &&
			       (call->function == &real.free || call->function == &real.realloc));

	/* With memory tagging, the header has another tag than the pointer. */
	if (is_glibc && !(address >> 56))
		return ((const uint64_t *)address)[-1] & ~UINT64_C(7);
	return call->shape.action == CALL_FREE ? requested_bytes(call) : 0;
}

/* The block given to free or realloc. The address is 0 if the block is not to be reported. */
HOT_INLINE struct block_body old_block(const struct call *call)
{
	const uint64_t address = argument(call, call->shape.pointer_arg);

	if (address && is_sampling()) {
		struct block_body block = { address, 0 };

		return sampler_forget(&block) ? block : (struct block_body){ 0 };
	}
	return (struct block_body){ address, address && library.is_forked
						     ? size_before_free(call, address)
						     : 0 };
}

HOT_INLINE void note_free(const struct call *call)
{
	const struct block_body block = old_block(call);

	if (!block.address)
		return;
	if (library.is_forked && !call->is_from_allocator)
		write_record(RECORD_FREED_IN_FORK, &block);
	else
		write_record(call->is_from_allocator ? RECORD_FREED_BY_ALLOCATOR : RECORD_FREED,
			     &block.address);
}

/* Before a realloc. Returns old_block(). */
HOT_INLINE struct block_body note_releasing(const struct call *call)
{
	const struct block_body block = old_block(call);

	if (block.address)
		write_record(RECORD_RELEASING, &block);
	return block;
}

/* After a realloc of a reported block has failed. */
HOT_INLINE void note_kept(struct block_body old)
{
	if (is_sampling())
		sampler_remember(old);
	write_record(RECORD_KEPT, NULL);
}

/* The loader allocates and frees whenever it adds or removes a library. */
HOT_INLINE void note_loader_state(void)
{
	if (UNLIKELY(_r_debug.r_state != RT_CONSISTENT))
		image.code_changes++;
}
