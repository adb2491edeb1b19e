/* One image's calls of mmap and its kin: the program's own by site, and the allocator's apart. */
#pragma once

#include "stacks/stack_table.h"

/* An outermost call of libc's wrapper that has returned, with or without success. */
struct map_call {
	enum call_action action; /* CALL_MMAP to CALL_SBRK */
	uint64_t arguments[4];
	uint64_t result;
	/*
	 * One thread's munmap may return after another's mmap has been given the same addresses.
	 * These tell the two apart. Both are 0 if the engine reports calls in the kernel's order.
	 */
	uint64_t entry_ns;
	uint64_t return_ns;
	/*
	 * Made inside an entry point, or from a library that holds nothing but an allocator. A call
	 * that changes one of the allocator's ranges counts as the allocator's even without this.
	 */
	bool by_allocator;
	/*
	 * The return address, if that is in a file with a well-known allocator built in; or 0. Once
	 * the allocator has been seen to map from there, all that is mapped from there is its own.
	 */
	uint64_t caller;
	struct stack_ref stack;
};

struct map_table;

struct map_table *map_table_new(void);
/* A fork's child knows which ranges are the allocator's, and has no sites yet. */
struct map_table *map_table_fork(const struct map_table *parent);
void map_table_free(struct map_table *table);

void map_table_record(struct map_table *table, const struct map_call *call);
/* The engine cannot see the allocator's own calls, so what it gave back is UNMEASURED. */
void map_table_miss_allocator_calls(struct map_table *table);

/* A new array of struct address_range, by address: what the allocator has mapped, or NULL. */
GArray *map_table_allocator_ranges(const struct map_table *table);
/* What the allocator has returned to the kernel so far. */
void map_table_given_back(const struct map_table *table, uint64_t *calls, uint64_t *bytes);
/* Fills map_sites, given_back_calls and given_back_bytes. */
void map_table_export(const struct map_table *table, struct process *process);
