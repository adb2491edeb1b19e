/* Finds the private state of glibc's malloc in a 64-bit process, with no symbols. */
#pragma once

#include "memory/process_memory.h"

#define CHUNK_HEADER_BYTES UINT64_C(16) /* the previous chunk's size, then its own */
#define CHUNK_ALIGNMENT UINT64_C(16)
#define MIN_CHUNK_BYTES UINT64_C(32)
/* What a thread's arena reserves at a time, unless it uses huge pages. */
#define GLIBC_HEAP_BYTES (64 * MIB)
/* The low bits of a chunk's size. */
#define PREVIOUS_IN_USE UINT64_C(1)
#define IS_MMAPPED UINT64_C(2)
#define CHUNK_FLAGS UINT64_C(7)
/* Two chunks of only a header end a piece of the main arena, as before a foreign sbrk(). */
#define FENCEPOST (CHUNK_HEADER_BYTES | PREVIOUS_IN_USE)

#define MAX_FASTBINS 10
#define BIN_COUNT 127

/* struct malloc_state from `top` on, which is the same in every version. */
struct arena_body {
	uint64_t top;
	uint64_t last_remainder;
	struct {
		uint64_t forward;
		uint64_t back;
	} bins[BIN_COUNT];
	uint32_t bin_map[4];
	uint64_t next;
	uint64_t next_free;
	uint64_t attached_threads;
	uint64_t system_bytes;
	uint64_t max_system_bytes;
};

/* The start of struct malloc_state. From 2.43 that is only the lock and the flags. */
struct arena_head {
	uint32_t lock;
	uint32_t flags;
	uint64_t has_fast_chunks;
	uint64_t fastbins[MAX_FASTBINS];
};

#define ARENA_NOT_CONTIGUOUS 2

struct arena_state {
	struct arena_head head;
	struct arena_body body;
};

struct glibc_state {
	size_t head_bytes; /* how much of struct arena_head this version has */
	GArray *arenas;	   /* uint64_t, their addresses: the main one first */
	uint64_t main_system_bytes;
	bool has_been_used;
	bool has_parameters; /* the rest, from mp_ */
	bool has_mmapped;    /* at any time */
	uint64_t mmapped_chunks;
	uint64_t mmapped_bytes;
	uint64_t sbrk_base;
	uint64_t sbrk_base_address;
	bool is_2_35_or_later;
};

/* On success, the caller frees `arenas`. */
bool glibc_find_state(struct process_memory *memory, struct glibc_state *state);

/* What this version lacks is left 0. */
bool glibc_read_arena(struct process_memory *memory, const struct glibc_state *glibc,
		      uint64_t address, struct arena_state *arena);

/* A bin's links point at the chunk that they would be the links of. */
static inline uint64_t bin_address(uint64_t body_address, size_t bin)
{
	return body_address + offsetof(struct arena_body, bins) + 16 * bin - CHUNK_HEADER_BYTES;
}
