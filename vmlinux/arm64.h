/* The registers that the kernel hands to a uprobe on arm64. The layout is part of its ABI. */
#pragma once

#include <linux/types.h>

struct cpu_state {
	__u64 x[31];
	__u64 sp, pc, pstate;
};

#define CPU_ARGUMENTS(cpu) (cpu)->x[0], (cpu)->x[1], (cpu)->x[2], (cpu)->x[3], (cpu)->x[4]
#define CPU_RESULT(cpu) ((cpu)->x[0])
#define CPU_LINK(cpu) ((cpu)->x[30])

#define CALL_FRAME_BYTES 0
/* The top byte of a heap pointer may hold a tag. */
#define POINTER_MASK (~0ULL >> 8)

static inline __attribute__((always_inline)) void cpu_copy_preserved(const struct cpu_state *cpu,
								     __u64 *preserved)
{
	preserved[0] = cpu->x[29];
#pragma unroll
	for (int i = 0; i < 10; i++)
		preserved[i + 1] = cpu->x[19 + i];
}
