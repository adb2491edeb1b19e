/* Finds the goroutine that called the current C code, by a return address on the C stack. */
#pragma once

#include "bpf/goroutine.h"
#include "bpf/threads.h"

/* More would not fit: all nested calls of a probe share 512 bytes of stack. */
#define GO_WORDS_PER_READ 8
/* How far above the return address the caller's frame may start, in steps of 16 bytes. */
#ifdef __TARGET_ARCH_arm64
#define GO_FRAME_STEPS 64
#else
#define GO_FRAME_STEPS 1
#endif
/* How far below the saved stack pointer of the thread the goroutine's word lies, at most. */
#define GO_MAX_SLOT_DISTANCE 31

/* A stack also holds words of calls that have returned, so the runtime must confirm the place. */
VERIFIED_ONCE int holds_goroutine(__u64 slot)
{
	const __u64 thread =
		read_word(read_word(slot) + __builtin_offsetof(struct goroutine, thread));
	const __u64 saved_sp =
		read_word(read_word(thread) + __builtin_offsetof(struct goroutine, saved_sp));

	return saved_sp - slot - 1 < GO_MAX_SLOT_DISTANCE;
}

/* The address of the goroutine's word that goes with the return address at `place`, or 0. */
VERIFIED_ONCE __u64 goroutine_slot_above(__u64 place, __u64 offset)
{
#pragma nounroll
	for (__u64 i = 0; i < GO_FRAME_STEPS; i++)
		if (holds_goroutine(place + 8 + 16 * i + offset))
			return place + 8 + 16 * i + offset;
	return 0;
}

/* This and the next return the place of the return address into runtime.asmcgocall, or 0. */
VERIFIED_ONCE __u64 find_go_call_in_words(__u64 start, __u64 code, __u64 code_bytes, __u64 offset)
{
	__u64 words[GO_WORDS_PER_READ];

	bpf_probe_read_user(words, sizeof(words), (void *)start);
#pragma unroll
	for (__u64 i = 0; i < GO_WORDS_PER_READ; i++)
		if ((words[i] & BLOCK_LOW_MASK) - code < code_bytes &&
		    goroutine_slot_above(start + 8 * i, offset))
			return start + 8 * i;
	return 0;
}

VERIFIED_ONCE __u64 find_go_call_in_piece(__u64 start, __u64 code, __u64 code_bytes, __u64 offset)
{
	__u64 place = 0;

	start -= start % (8 * GO_WORDS_PER_READ);
#pragma nounroll
	for (int i = 0; i < STACK_PIECE / (8 * GO_WORDS_PER_READ) && !place; i++)
		place = find_go_call_in_words(start + 8 * GO_WORDS_PER_READ * i, code, code_bytes,
					      offset);
	return place;
}

VERIFIED_ONCE __u64 find_go_call(__u64 bytes)
{
	struct context context;
	__u64 place = 0;

	if (!find_context(&context))
		return 0;

	const struct go_process *go = &context.image->go;

#pragma nounroll
	for (__u64 done = 0; done < MAX_STACK_BYTES && done < bytes + STACK_PIECE && !place;
	     done += STACK_PIECE)
		place = find_go_call_in_piece(context.thread->caller.sp - 8 + done, go->code,
					      go->code_bytes, go->goroutine_slot);
	return place;
}
