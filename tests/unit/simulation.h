/* A process whose allocations a test makes up, with the totals that an engine would keep. */
#pragma once

#include "heap/sites/site_table.h"
#include "memory/size_classes.h"

#define SIMULATED_STACKS 1000

struct simulated_block {
	uint64_t address; /* 0 for one from before the trace */
	uint64_t size;
};

struct simulation {
	struct profile *profile;
	struct process *process;
	struct stack_budget *budget;
	struct site_table *table;
	GRand *random;
	uint64_t now_ns;
	uint64_t sample_bytes;
	uint64_t next_address;
	uint32_t tid;
	bool is_losing_records;
	struct class_counts in_use; /* as a reader would find it */
	struct stack_table
		*stacks; /* has a stack of one frame for each id up to SIMULATED_STACKS */
};

struct simulation simulation_start(enum origin origin, uint64_t sample_bytes, uint32_t seed);
void simulation_clear(struct simulation *simulation);

struct simulated_block simulate_malloc(struct simulation *simulation, stack_id stack,
				       uint64_t size);
/* A block that is allocated, or freed, before the trace. */
struct simulated_block simulate_old_block(struct simulation *simulation, uint64_t size);
void simulate_early_free(struct simulation *simulation, struct simulated_block block);
/* Only glibc and jemalloc tell the size of a block from before the trace. */
void simulate_free(struct simulation *simulation, struct simulated_block block);

/* From now on, frees of old blocks are not seen at all. */
void simulation_miss_old_frees(struct simulation *simulation);
/* Has the allocator's reader count the heap. */
void simulation_count(struct simulation *simulation);

/* Fills the process's sites anew. */
void simulation_export(struct simulation *simulation);
/* NULL if the export has no such site. */
const struct site *simulated_site(const struct simulation *simulation, stack_id stack);
