/* The registers that the kernel hands to a uprobe on x86-64. The layout is part of its ABI. */
#pragma once

#include <linux/types.h>

struct cpu_state {
	__u64 r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, orig_rax;
	__u64 pc, cs, flags, sp, ss;
};

#define CPU_ARGUMENTS(cpu) (cpu)->rdi, (cpu)->rsi, (cpu)->rdx, (cpu)->rcx, (cpu)->r8
#define CPU_RESULT(cpu) ((cpu)->rax)
#define CPU_PRESERVED(cpu) (cpu)->rbp, (cpu)->rbx, (cpu)->r12, (cpu)->r13, (cpu)->r14, (cpu)->r15

/* What a call pushes: the return address. */
#define CALL_FRAME_BYTES 8
#define POINTER_MASK (~0ULL)
