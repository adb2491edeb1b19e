/* The steps of counting a call, whether we wait for its result or a sanitizer reports it. */
#pragma once

#include "agent/preload/sampler.h"
#include "agent/preload/symbols.h"
#include "agent/preload/writer.h"
#include "bpf/allocation_function.h"

struct call {
	struct call_shape shape;
	void *const *function; /* read late, since the call may be what starts the library */
	const uint64_t *arguments;
	uint64_t *second_result; /* or NULL, if there is none */
	const struct caller *caller;
	const struct redirect *throwing;
	uint64_t own_bytes; /* of the size, that are asked for only because we are here */
	bool is_from_allocator;
};

HOT_INLINE bool is_within(uint64_t address, uint64_t start, uint64_t end)
{
	return address >= start && address < end;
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

/* Returns whether it wrote a record. */
HOT_INLINE bool note_result(uint64_t address, uint64_t size, enum allocation_function function,
			    const struct caller *caller)
{
	if (is_sampling()) {
		if (!sampler_picks(size))
			return false;
		if (address)
			sampler_remember(address);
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

HOT_INLINE bool is_followed(uint64_t address)
{
	return address && (!is_sampling() || sampler_forget(address));
}

HOT_INLINE void note_free(const struct call *call)
{
	const uint64_t pointer = argument(call, call->shape.pointer_arg);

	if (is_followed(pointer))
		write_record(call->is_from_allocator ? RECORD_FREED_BY_ALLOCATOR : RECORD_FREED,
			     &pointer);
}

/* Before a realloc. Returns whether the old block is followed. */
HOT_INLINE bool note_releasing(uint64_t old)
{
	if (!is_followed(old))
		return false;
	write_record(RECORD_RELEASING, &old);
	return true;
}

/* After a realloc of a followed block has failed. */
HOT_INLINE void note_kept(uint64_t old)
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
