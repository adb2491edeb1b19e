/* What the gate of --inject tells the probes, and the probes tell user space. */
#pragma once

#include <linux/types.h>

enum gate_event {
	GATE_ALLOCATED,
	GATE_FREED,
	GATE_RELEASING, /* a realloc begins; one of the next two follows */
	GATE_RELEASED,
	GATE_KEPT,
	GATE_FAILED,
	GATE_SET_FULL, /* the gate had no room to remember a sample */
};

/* The probed function's first argument. The others are address, weighted size and registers. */
union gate_label {
	__u64 word;
	struct {
		__u8 event;	/* enum gate_event */
		__u8 allocator; /* enum allocator */
		__u8 function;	/* enum allocation_function */
	};
};

/* A weighted size has a shift above the size: the sample stands for 2^shift blocks. */
#define GATE_SIZE_BITS 42
#define GATE_MAX_SHIFT 30

static inline __attribute__((always_inline)) __u64 gate_size(__u64 weighted_size)
{
	return weighted_size & ((1ULL << GATE_SIZE_BITS) - 1);
}

static inline __attribute__((always_inline)) __u64 gate_weight(__u64 weighted_size)
{
	return 1ULL << (weighted_size >> GATE_SIZE_BITS & 31);
}
