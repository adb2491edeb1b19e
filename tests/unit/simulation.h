/* A process whose allocations a test makes up, with the totals that an engine would keep. */
#pragma once

#include "heap/sites/site_table.h"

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
	GArray *vacated; /* old blocks, which the next of their class replace */
};

struct simulation simulation_start(enum origin origin, uint64_t sample_bytes, uint32_t seed);
/* ALLOCATOR_JEMALLOC has a size map. Others but glibc hide the sizes of old blocks. */
void simulation_use(struct simulation *simulation, enum allocator allocator);
void simulation_clear(struct simulation *simulation);

struct simulated_block simulate_malloc(struct simulation *simulation, stack_id stack,
				       uint64_t size);
void simulate_free(struct simulation *simulation, struct simulated_block block);

/* Fills the process's sites anew. */
void simulation_export(struct simulation *simulation);
/* NULL if the export has no such site. */
const struct site *simulated_site(const struct simulation *simulation, stack_id stack);
