/*
 * The gate's memory, which heaptap also reads and writes. The gate is one mapping of code and,
 * right after it, one of private state. Each patched file has a further mapping nearby, of stubs.
 */
#pragma once

#define GATE_NAME "heaptap-gate" /* of the memfd that holds the code */

/* The opcode is the first byte of gate_report() while no probe is on it. The kernel emulates both.
 */
#ifdef __x86_64__
#define GATE_CODE_BYTES 8192
#define GATE_REPORT_OPCODE 0x50 /* push %rax */
#else
#define GATE_CODE_BYTES 65536	/* the largest page */
#define GATE_REPORT_OPCODE 0xc0 /* ret */
#endif

/* The offsets of struct gate_loader_arguments. */
#define LOADER_ADDRESS 0
#define LOADER_TOTAL_BYTES 8
#define LOADER_CODE_BYTES 16
#define LOADER_SIGNAL_MASK 24
#define LOADER_SAVED 32
#define LOADER_NAME 112

#define GATE_CELL_BITS 14
#define GATE_THREAD_BITS 10
#define GATE_BUCKET_BITS 16
#define GATE_BUCKET_WAYS 8

#define GOLDEN_RATIO 0x9e3779b97f4a7c15
#define GATE_BIN_POSITION 24 /* of a size's bin, in what a cell is hashed from */

/* What x86_64/entry.S needs of struct gate_state and struct gate_thread. */
#define STATE_EPOCH 0
#define STATE_SAMPLE_BYTES 8
#define STATE_SALT 16
#define STATE_CERTAIN_EPOCHS 4096
#define STATE_THREADS (STATE_CERTAIN_EPOCHS + (12 << GATE_CELL_BITS))
#define STATE_USED_WAYS (STATE_THREADS + (1 << (GATE_THREAD_BITS + THREAD_SIZE_BITS)))
#define STATE_MAX_SHIFT 30
#define THREAD_RANDOM 0
#define THREAD_OWNER 8
#define THREAD_SIZE_BITS 6

#ifndef __ASSEMBLER__
#include <stddef.h>
#include <stdint.h>

#include "bpf/gate_event.h"
#include "bpf/shared.h"

/* Starts the code, and holds offsets into it. */
struct gate_header {
	uint32_t enter_malloc; /* for functions whose only argument of interest is a first size */
	uint32_t enter_free;   /* for those that free their first argument */
	uint32_t enter_any;
	uint32_t report;
	uint32_t loader;
	uint32_t loader_end;
};

/* Follows a copy of the loader's code. */
struct gate_loader_arguments {
	uint64_t address;
	uint64_t total_bytes;
	uint64_t code_bytes;
	uint64_t signal_mask;
	uint64_t saved[10]; /* the registers that the loader puts back */
	char name[24];
};

/* Where one entry point of an allocator jumps to. */
struct gate_stub {
	uint8_t code[224];
	uint64_t handler;
	uint64_t entry;
	uint64_t quiet_sibling; /* of a function that may throw: the same, but returns NULL */
	struct call_shape shape;
};
_Static_assert(sizeof(struct gate_stub) == 256, "a stub is found by rounding an address down");

/* Written by heaptap at the start of each period. */
struct gate_settings {
	uint32_t epoch;	       /* each step doubles every cell's probability */
	uint32_t quota;	       /* a cell's probability halves after this many samples in a period */
	uint64_t sample_bytes; /* if not 0, the probability depends on the size alone */
	uint64_t salt;	       /* odd and random, or forks would all draw alike */
	uint32_t period;       /* the count of samples when it began */
	uint32_t share_bits; /* a sample stands for at least 2^-share_bits of its cell's live blocks
			      */
};

struct gate_usage {
	uint64_t samples;
	int64_t remembered; /* addresses in the buckets */
};

/* Threads whose pointers hash alike share one. That costs speed, and seldom a sample. */
struct gate_thread {
	uint64_t random;
	/* The thread that is inside a sampled call, and that call's frame. */
	uint64_t owner;
	uint64_t owner_frame;
	/* What an entry point that the sampled one called has returned and drawn. */
	uint64_t inner_block;
	uint64_t inner_size;
	uint32_t inner_decision;
	/* While a sampled call runs a quiet sibling: the two functions. Otherwise 0. */
	uint64_t thrower;
	uint64_t sibling;
} __attribute__((aligned(64)));

struct gate_state {
	struct gate_settings settings;
	struct gate_usage usage __attribute__((aligned(64)));
	/* A cell is a hash of caller and size. Its probability is 1 from this epoch on. */
	uint32_t certain_epochs[1 << GATE_CELL_BITS] __attribute__((aligned(4096)));
	struct {
		uint32_t period;
		uint32_t samples;
	} cell_counts[1 << GATE_CELL_BITS];
	struct gate_thread threads[1 << GATE_THREAD_BITS];
	/* The live samples. Addresses are inverted, so that no leak check takes them for pointers.
	 */
	uint8_t used_ways[1 << GATE_BUCKET_BITS];
	uint64_t buckets[1 << GATE_BUCKET_BITS][GATE_BUCKET_WAYS];
	uint32_t decisions[1 << GATE_BUCKET_BITS][GATE_BUCKET_WAYS];
	int64_t live_blocks[1 << GATE_CELL_BITS]; /* that each cell's live samples stand for */
};

_Static_assert(offsetof(struct gate_state, settings.epoch) == STATE_EPOCH &&
		       offsetof(struct gate_state, settings.sample_bytes) == STATE_SAMPLE_BYTES &&
		       offsetof(struct gate_state, settings.salt) == STATE_SALT &&
		       offsetof(struct gate_state, certain_epochs) == STATE_CERTAIN_EPOCHS &&
		       offsetof(struct gate_state, threads) == STATE_THREADS &&
		       offsetof(struct gate_state, used_ways) == STATE_USED_WAYS &&
		       GATE_MAX_SHIFT == STATE_MAX_SHIFT &&
		       offsetof(struct gate_thread, random) == THREAD_RANDOM &&
		       offsetof(struct gate_thread, owner) == THREAD_OWNER &&
		       sizeof(struct gate_thread) == 1 << THREAD_SIZE_BITS,
	       "the offsets above");
#endif
