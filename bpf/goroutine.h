/*
 * Go calls C on the thread's own stack. runtime.asmcgocall leaves two words there: the goroutine,
 * and how far below the top of the goroutine's stack it stopped. Both engines read those.
 */
#pragma once

#include <linux/types.h>

#if defined(__aarch64__) || defined(__TARGET_ARCH_arm64)
#define GO_DEPTH_FROM_GOROUTINE 8
#else
#define GO_DEPTH_FROM_GOROUTINE (-8)
#endif

/* The start of the runtime's struct g, which cgo and the linker rely on too. */
struct goroutine {
	__u64 stack_low, stack_high;
	__u64 unused[4];
	__u64 thread; /* a struct m, whose first word is the g of the thread's own stack */
	__u64 saved_sp;
};

/* Where runtime.asmcgocall is in a process. */
struct go_process {
	__u64 code;
	__u32 code_bytes;     /* 0 if the process has no Go */
	__u32 goroutine_slot; /* the offset of that word from the function's stack pointer */
};

/* The goroutine's stack pointer, or 0 if these are no such words. */
static inline __u64 goroutine_sp(const struct goroutine *goroutine, __u64 depth)
{
	return goroutine->stack_low < goroutine->stack_high &&
			       depth <= goroutine->stack_high - goroutine->stack_low
		       ? goroutine->stack_high - depth
		       : 0;
}
