/* Reads a call's arguments, and tells whether an earlier call is still in progress. */
#pragma once

#include "bpf/maps.h"

/* How far below its entry the allocator's own calls can be. */
#define ALLOCATOR_DEPTH_BYTES (32 * 1024)
#define FREE_DEPTH_BYTES 4096

/* Numbered from 1; 0 gives 0. */
static __always_inline __u64 argument(const struct cpu_state *cpu, __u8 number)
{
	__u64 values[] = { CPU_ARGUMENTS(cpu) };
	__u64 value = 0;

	/* The verifier refuses a read of the registers at a variable offset. */
#pragma unroll
	for (__u64 i = 0; i < sizeof(values) / sizeof(*values); i++) {
		asm volatile("" : "+r"(values[i]));
		if (number == i + 1)
			value = values[i];
	}
	return value;
}

/* At a function's entry, or at its return instruction. */
static __always_inline struct call_frame current_frame(const struct cpu_state *cpu)
{
#ifdef CPU_LINK
	return (struct call_frame){ cpu->sp, cpu->pc, CPU_LINK(cpu) };
#else
	return (struct call_frame){ cpu->sp, cpu->pc, read_word(cpu->sp) };
#endif
}

static __always_inline void save_caller(struct caller_registers *caller,
					const struct cpu_state *cpu, const struct call_frame *frame)
{
	/* Field by field: an initialiser would first spill every register to the probe's stack. */
	caller->pc = frame->return_pc;
	caller->sp = frame->sp + CALL_FRAME_BYTES;
	cpu_copy_preserved(cpu, caller->preserved);
}

/* A return probe replaces the return address with the start of a page of the kernel's. */
static __always_inline bool leads_back(__u64 return_pc, const struct call_frame *outer)
{
	return return_pc == outer->return_pc || (return_pc && return_pc % 4096 == 0);
}

/* A longjmp or an exception leaves a frame behind with no return, so the stack must confirm it. */
static __always_inline bool is_within(const struct call_frame *outer,
				      const struct call_frame *frame, __u64 depth_bytes)
{
	if (outer->sp - frame->sp > depth_bytes)
		return false;
	if (outer->sp == frame->sp) /* a tail call, or else the next call */
		return outer->probe_pc != frame->probe_pc && leads_back(frame->return_pc, outer);
#ifdef CPU_LINK
	return true;
#else
	return leads_back(read_word(outer->sp), outer);
#endif
}
