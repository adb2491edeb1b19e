/*
 * One image's blocks, by the stack that allocated them. Times count from the start of the trace,
 * and events of different threads may be slightly out of order.
 */
#pragma once

#include "bpf/allocation_function.h"
#include "memory/request.h"
#include "stacks/stack_table.h"

struct block_event {
	uint64_t time_ns;
	uint64_t address;
	uint64_t size; /* of a free: read only if the free is unmatched */
	uint32_t tid;
	/*
	 * Tells apart two blocks at one address: a realloc's free may come after another thread
	 * has been given the old address, and a free may be lost. 0 if the engine needs none.
	 */
	uint16_t serial;
	enum allocation_function function;
	uint32_t weight; /* how many blocks a sample stands for; 0 if sample_bytes tells that */
	bool is_brief;	 /* a sample whose free follows at once, and which so sets no peak */
};

/* The sample_bytes of a table whose samples all bring their own weights. */
#define WEIGHTS_IN_EVENTS 1

struct class_counts;
struct site_table;

/* With sample_bytes, a block of s bytes is reported with probability 1 - e^(-s/sample_bytes). */
struct site_table *site_table_new(const struct process *process, uint64_t sample_bytes,
				  struct stack_budget *budget);
void site_table_free(struct site_table *table);

/* How many allocations of this size each reported one stands for. */
double sample_weight(uint64_t size, uint64_t sample_bytes);

/* For a reader that can look some events ahead: hides the cache miss in a large table. */
void site_table_prefetch(const struct site_table *table, uint64_t address);
/* Returns the size of an earlier block at the address, whose free was missed; else UNMEASURED. */
uint64_t site_table_allocated(struct site_table *table, const struct block_event *event,
			      struct stack_ref stack);
/* Returns the block's size, or UNMEASURED if there is no such block. */
uint64_t site_table_freed(struct site_table *table, const struct block_event *event);
/*
 * A block from before the attach or fork. The size is as glibc rounds it, as requested, or
 * UNMEASURED. weight is in proportion to the frees that this one stands for; 1 if sizes may lack.
 */
void site_table_freed_unmatched(struct site_table *table, const struct block_event *event,
				uint64_t weight);
/* What the allocator's reader found in use. It stands in for old frees of unknown size. */
void site_table_add_counts(struct site_table *table, const struct class_counts *counts,
			   uint64_t time_ns);
bool site_table_has_counts(const struct site_table *table);

/* Records were lost: figures that need every record are UNMEASURED from now on. */
void site_table_lost_records(struct site_table *table);
/* Drops, as freed, the blocks allocated before before_ns that the engine no longer holds. */
void site_table_reconcile(struct site_table *table, uint64_t before_ns,
			  bool (*is_live)(uint64_t address, uint16_t serial, void *context),
			  void *context);

/* A new array of struct known_block, in no order. Sites have their indexes in an export. */
GArray *site_table_live_blocks(const struct site_table *table);
/* weight is how many blocks a sample stands for, and 1 in a table that has them all. */
void site_table_visit_live_blocks(const struct site_table *table,
				  void (*visit)(struct known_block block, uint64_t weight,
						void *context),
				  void *context);
uint64_t site_table_memory_bytes(const struct site_table *table);

/*
 * Fills the sites, peak_ns and growth of a process whose counts, timeline and end_ns are set.
 * Whatever the totals have beyond the events goes to the site with no stack. stacks is NULL if the
 * trace takes none.
 */
void site_table_export(struct site_table *table, const struct stack_table *stacks,
		       struct process *process);
