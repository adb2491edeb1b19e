/* The registers that the kernel hands to a uprobe on x86-64. The layout is part of its ABI. */
#pragma once

#include <linux/types.h>

struct cpu_state {
	__u64 r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, orig_rax;
	__u64 pc, cs, flags, sp, ss;
};

#define CPU_ARGUMENTS(cpu) (cpu)->rdi, (cpu)->rsi, (cpu)->rdx, (cpu)->rcx, (cpu)->r8
#define CPU_RESULT(cpu) ((cpu)->rax)

/* What a call pushes: the return address. */
#define CALL_FRAME_BYTES 8
#define POINTER_MASK (~0ULL)

static inline __attribute__((always_inline)) void cpu_copy_preserved(const struct cpu_state *cpu,
								     __u64 *preserved)
{
	preserved[0] = cpu->rbp;
	preserved[1] = cpu->rbx;
	preserved[2] = cpu->r12;
	preserved[3] = cpu->r13;
	preserved[4] = cpu->r14;
	preserved[5] = cpu->r15;
}
