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
	 * The times tell the two apart, and are 0 if the engine keeps the kernel's order.
	 */
	uint64_t entry_ns;
	uint64_t return_ns;
	uint64_t time_ns; /* in the trace */
	/*
	 * Made inside an entry point, or from a library that holds nothing but an allocator. A call
	 * that changes one of the allocator's ranges counts as the allocator's in any case.
	 */
	bool by_allocator;
	/*
	 * The return address, if that is in a file with a well-known allocator built in; or 0. Once
	 * the allocator has mapped from this address, later calls from it count as the allocator's.
	 */
	uint64_t caller;
	struct stack_ref stack;
};

struct map_table;

struct map_table *map_table_new(const struct process *process, struct stack_budget *budget);
/* A fork's child knows which ranges are the allocator's, and has no sites yet. */
struct map_table *map_table_fork(const struct map_table *parent, const struct process *process);
void map_table_free(struct map_table *table);

void map_table_record(struct map_table *table, const struct map_call *call);
/* The engine cannot see the allocator's own calls, so given_back_* are not measured. */
void map_table_miss_allocator_calls(struct map_table *table);

/* A new array of struct address_range, by address: what the allocator has mapped, or NULL. */
GArray *map_table_allocator_ranges(const struct map_table *table);
/* What the allocator has returned to the kernel so far. */
void map_table_given_back(const struct map_table *table, struct figure *calls,
			  struct figure *bytes);
/* Fills map_sites and given_back_*, and adds the mappings to the verdict on growth. */
void map_table_export(struct map_table *table, const struct stack_table *stacks,
		      struct process *process);
