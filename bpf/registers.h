/* What registers.bpf.c tells about a thread. ptrace and core files fill the same registers. */
#pragma once

#include <linux/types.h>

#define GENERAL_WORDS 34
#define VECTOR_WORDS 64

struct thread_registers {
	__u64 general[GENERAL_WORDS]; /* in the order of the architecture's user_regs_struct */
	__u64 vectors[VECTOR_WORDS];  /* the low 128 bits of each */
	__u64 thread_pointer;
	__u64 is_in_call;
};

struct saved_thread {
	__u32 pid, tid; /* in the reader's namespace */
	__u32 is_runnable;
	__s32 busy_cpu; /* the CPU that the thread is on, if another may share it; or -1 */
	struct thread_registers registers;
};
