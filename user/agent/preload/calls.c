#include "agent/preload/calls.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unwind.h>

#include "agent/preload/call_steps.h"
#include "agent/preload/sanitizer.h"

HOT_INLINE uint64_t forward(const struct call *call)
{
	const uint64_t *words = call->arguments;
	const struct result_words result = ((entry_function)*call->function)(
		words[0], words[1], words[2], words[3], words[4], words[5]);

	if (call->second_result)
		*call->second_result = result.second;
	return result.first;
}

HOT_INLINE uint64_t reallocate(const struct call *call)
{
	const enum call_action action = call->shape.action;
	const uint64_t old = argument(call, call->shape.pointer_arg);
	const uint64_t size = requested_bytes(call);
	const struct block_body reported = note_releasing(call);
	const bool follows_old = reported.address;
	const uint64_t result = forward(call);
	const uint64_t block = action != CALL_RESIZE ? result : result >= size ? old : 0;

	if (LIKELY(block)) {
		if (!note_result(block, size, call->shape.function, call->caller) && follows_old)
			write_record(RECORD_RELEASED, NULL);
		return result;
	}

	const bool only_frees = old && !size && action != CALL_EXPAND;

	if (follows_old && (only_frees || action == CALL_REALLOCATE_OR_FREE))
		write_record(RECORD_RELEASED, NULL);
	else if (follows_old)
		note_kept(reported);
	if (!only_frees)
		note_result(0, size, call->shape.function, call->caller);
	return result;
}

/* The unwinder calls this as an exception passes through forward_throwing(). */
__attribute__((used)) static _Unwind_Reason_Code on_throw(__attribute__((unused)) int version,
							  _Unwind_Action actions)
{
	if (actions & _UA_CLEANUP_PHASE) {
		thread.outer = (struct outer_call){ 0 };
		if (is_counting())
			write_record(RECORD_FAILED, &(struct block_body){ .size = UINT64_MAX });
	}
	return _URC_CONTINUE_UNWIND;
}

/*
 * A cleanup attribute would do the same, but only by loading libgcc_s into every target. The call
 * is passed by value, so that hooks that cannot throw need not build it in memory.
 */
static __attribute__((noinline)) uint64_t forward_throwing(struct call call)
{
	const uint64_t result = forward(&call);

	__asm__ volatile(".cfi_personality 0x1b, on_throw"); /* DW_EH_PE_pcrel | DW_EH_PE_sdata4 */
	return result;
}

HOT_INLINE uint64_t count_call(const struct call *call)
{
	const uint64_t pointer = argument(call, call->shape.pointer_arg);
	uint64_t result;

	switch (call->shape.action) {
	case CALL_FREE:
		note_free(call);
		return forward(call);
	case CALL_ALLOCATE:
	case CALL_NEW:
		result = call->throwing ? forward_throwing(*call) : forward(call);
		note_result(result,
			    result && copies_string(&call->shape) ? strlen((char *)result) + 1
								  : requested_bytes(call),
			    call->shape.function, call->caller);
		return result;
	case CALL_ALLOCATE_INTO:
		result = forward(call);
		if ((int)result || *(uint64_t *)pointer)
			note_result((int)result ? 0 : *(uint64_t *)pointer, requested_bytes(call),
				    call->shape.function, call->caller);
		return result;
	case CALL_TRIM:
		return forward(call);
	default:
		return reallocate(call);
	}
}

HOT_INLINE uint64_t intercept(const struct call *call)
{
	if (UNLIKELY(!is_counting()))
		return forward(call);
	if (UNLIKELY(is_inner_call(call->caller))) {
		/* A gap that is known to be short would favour the next allocation. */
		if (is_sampling())
			sampler_picks(requested_bytes(call));
		return forward(call);
	}
	note_loader_state();

	const struct outer_call outer = thread.outer;

	thread.outer = (struct outer_call){ call->caller->sp, call->throwing };

	const uint64_t result = count_call(call);

	thread.outer = call->caller->sp < outer.sp ? outer : (struct outer_call){ 0 };
	return result;
}

struct result_words call_redirected(const struct redirect *entry, const uint64_t *arguments,
				    const struct caller *caller)
{
	void *function = (void *)entry->address;
	struct call call = redirected_call(entry, arguments, caller);
	struct result_words result;

	call.function = &function;
	call.second_result = &result.second;
	result.first = intercept(&call);
	return result;
}

#define SHAPE(which, kind, pointer, size, count)        \
	((struct call_shape){ .function = (which),      \
			      .action = (kind),         \
			      .pointer_arg = (pointer), \
			      .size_arg = (size),       \
			      .count_arg = (count) })
#define CALL(name, shape_, caller_, ...)                                                         \
	(struct call)                                                                            \
	{                                                                                        \
		.shape = (shape_), .function = &real.name,                                       \
		.arguments = (const uint64_t[MAX_ARGUMENTS]){ __VA_ARGS__ }, .caller = (caller_) \
	}

/*
 * Counts a call and returns its result. No frame of the hook may stay on the stack during the jump
 * to a sanitizer, so the call's description ends with an inner block.
 */
#define RETURN_COUNTED(count, name, call, ...)                                       \
	do {                                                                         \
		if (UNLIKELY(sanitizer_reports) && ({ sanitizer_announce(&call); })) \
			return ((__typeof__(&name))real.name)(__VA_ARGS__);          \
		return (__typeof__(name(__VA_ARGS__)))count(&call);                  \
	} while (0)

/*
 * The four busiest hooks let a call that is not sampled pass with a jump. The rest of each is a
 * function of its own, with the caller in registers, so that the jump needs no frame.
 */
#define COUNTED static __attribute__((noinline))
#define GATHERED (&(const struct caller){ pc, sp, fp })
#define SPREAD(caller) (caller).pc, (caller).sp, (caller).fp

HOT_INLINE bool passes_unsampled(uint64_t size)
{
	if (size >= thread.quick_gap)
		return false;
	thread.quick_gap -= size;
	return true;
}

COUNTED void *counted_malloc(size_t size, uint64_t pc, uint64_t sp, uint64_t fp)
{
	RETURN_COUNTED(intercept, malloc,
		       CALL(malloc, SHAPE(FUNCTION_MALLOC, CALL_ALLOCATE, 0, 1, 0), GATHERED, size),
		       size);
}

EXPORTED void *malloc(size_t size)
{
	if (LIKELY(passes_unsampled(size)))
		return ((__typeof__(&malloc))real.malloc)(size);
	return counted_malloc(size, SPREAD(CALLER));
}

/* For each thread the loader keeps two words per library with thread-local data, like this one. */
HOT_INLINE struct call *deduct_own_bytes(struct call *call)
{
	const uint64_t size = argument(call, call->shape.size_arg);

	if (size == 2 * sizeof(void *) &&
	    is_within(call->caller->pc, _r_debug.r_ldbase, (uint64_t)&_r_debug))
		call->own_bytes = size;
	return call;
}

COUNTED void *counted_calloc(size_t count, size_t size, uint64_t pc, uint64_t sp, uint64_t fp)
{
	RETURN_COUNTED(
		intercept, calloc,
		*deduct_own_bytes(&CALL(calloc, SHAPE(FUNCTION_CALLOC, CALL_ALLOCATE, 0, 2, 1),
					GATHERED, count, size)),
		count, size);
}

EXPORTED void *calloc(size_t count, size_t size)
{
	/* If the product overflows, the call fails whichever way it goes. */
	if (LIKELY(passes_unsampled(count * size)))
		return ((__typeof__(&calloc))real.calloc)(count, size);
	return counted_calloc(count, size, SPREAD(CALLER));
}

COUNTED void *counted_realloc(void *block, size_t size, uint64_t pc, uint64_t sp, uint64_t fp)
{
	RETURN_COUNTED(intercept, realloc,
		       CALL(realloc, SHAPE(FUNCTION_REALLOC, CALL_REALLOCATE, 1, 2, 0), GATHERED,
			    (uint64_t)block, size),
		       block, size);
}

EXPORTED void *realloc(void *block, size_t size)
{
	if (LIKELY(is_known_unsampled(block) && passes_unsampled(size)))
		return ((__typeof__(&realloc))real.realloc)(block, size);
	return counted_realloc(block, size, SPREAD(CALLER));
}

COUNTED void counted_free(void *block, uint64_t pc, uint64_t sp)
{
	const uint64_t fp = 0;

	RETURN_COUNTED(
		intercept, free,
		CALL(free, SHAPE(FUNCTION_UNKNOWN, CALL_FREE, 1, 0, 0), GATHERED, (uint64_t)block),
		block);
}

EXPORTED void free(void *block)
{
	if (LIKELY(is_known_unsampled(block)))
		((__typeof__(&free))real.free)(block);
	else if (block)
		counted_free(block, (uint64_t)__builtin_return_address(0),
			     (uint64_t)__builtin_dwarf_cfa());
}

static uint64_t intercept_rare(const struct call *call)
{
	return intercept(call);
}

/* glibc's reallocarray() calls realloc() from a frame that would hide the caller's. */
EXPORTED void *reallocarray(void *block, size_t count, size_t size)
{
	size_t product;

	if (!__builtin_mul_overflow(count, size, &product))
		return counted_realloc(block, product, SPREAD(CALLER));
	/* A sanitizer may end the program for the overflow. */
	if (real.reallocarray)
		return (void *)intercept_rare(
			&CALL(reallocarray, SHAPE(FUNCTION_REALLOCARRAY, CALL_REALLOCATE, 1, 3, 2),
			      &CALLER, (uint64_t)block, count, size));
	if (is_counting() && !is_inner_call(&CALLER))
		note_result(0, UINT64_MAX, FUNCTION_REALLOCARRAY, NULL);
	errno = ENOMEM;
	return NULL;
}

EXPORTED int posix_memalign(void **block, size_t alignment, size_t size)
{
	RETURN_COUNTED(intercept_rare, posix_memalign,
		       CALL(posix_memalign,
			    SHAPE(FUNCTION_POSIX_MEMALIGN, CALL_ALLOCATE_INTO, 1, 3, 0), &CALLER,
			    (uint64_t)block, alignment, size),
		       block, alignment, size);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the macro defines a function */
#define DEFINE_ALIGNED(name, function, size_arg, parameters, ...)                                  \
	EXPORTED void *name parameters                                                             \
	{                                                                                          \
		RETURN_COUNTED(intercept_rare, name,                                               \
			       CALL(name, SHAPE(function, CALL_ALLOCATE, 0, size_arg, 0), &CALLER, \
				    __VA_ARGS__),                                                  \
			       __VA_ARGS__);                                                       \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_ALIGNED(aligned_alloc, FUNCTION_ALIGNED_ALLOC, 2, (size_t unit, size_t size), unit, size)
DEFINE_ALIGNED(memalign, FUNCTION_MEMALIGN, 2, (size_t unit, size_t size), unit, size)
DEFINE_ALIGNED(valloc, FUNCTION_VALLOC, 1, (size_t size), size)
DEFINE_ALIGNED(pvalloc, FUNCTION_PVALLOC, 1, (size_t size), size)
