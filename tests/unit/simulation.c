#include "simulation.h"

#include <unistd.h>

#include "base/units.h"

struct simulation simulation_start(enum origin origin, uint64_t sample_bytes, uint32_t seed)
{
	struct simulation simulation = { .profile = profile_new(),
					 .budget = g_new(struct stack_budget, 1),
					 .random = g_rand_new_with_seed(seed),
					 .sample_bytes = sample_bytes,
					 .tid = 1 };

	*simulation.budget =
		(struct stack_budget){ .bytes_left = INT64_MAX, .profile = simulation.profile };
	simulation.process = profile_add_process(simulation.profile);
	simulation.table = site_table_new(simulation.process, sample_bytes, simulation.budget);
	simulation.stacks = stack_table_new(simulation.budget);
	for (uint32_t location = 1; location <= SIMULATED_STACKS; location++)
		stack_table_callee(simulation.stacks, NO_STACK, location);
	simulation.process->origin = origin;
	simulation.process->allocator = ALLOCATOR_GLIBC;
	simulation.process->unmatched_bytes = figure_of(0);
	return simulation;
}

void simulation_clear(struct simulation *simulation)
{
	stack_table_free(simulation->stacks);
	site_table_free(simulation->table);
	g_free(simulation->budget);
	profile_free(simulation->profile);
	g_rand_free(simulation->random);
}

static struct block_event event_of(const struct simulation *simulation,
				   struct simulated_block block)
{
	return (struct block_event){ .time_ns = simulation->now_ns,
				     .address = block.address,
				     .size = block.size,
				     .tid = simulation->tid };
}

static uint64_t slab_size(uint64_t size)
{
	const uint64_t spacing = MAX(16, (UINT64_C(1) << g_bit_storage(size - 1)) / 8);

	return (size + spacing - 1) / spacing * spacing;
}

static void count_in_use(struct simulation *simulation, uint64_t size, int blocks)
{
	const uint64_t usable = simulation->process->allocator == ALLOCATOR_GLIBC
					? MAX(32, (size + 8 + 15) / 16 * 16) - 8
					: slab_size(size);

	simulation->in_use.blocks[block_class(usable)] += blocks;
	simulation->in_use.bytes[block_class(usable)] += blocks * usable;
}

struct simulated_block simulate_old_block(struct simulation *simulation, uint64_t size)
{
	count_in_use(simulation, size, 1);
	return (struct simulated_block){ .size = size };
}

void simulate_early_free(struct simulation *simulation, struct simulated_block block)
{
	count_in_use(simulation, block.size, -1);
}

struct simulated_block simulate_malloc(struct simulation *simulation, stack_id stack, uint64_t size)
{
	const struct simulated_block block = { simulation->next_address += 16, size };
	const struct block_event event = event_of(simulation, block);
	struct totals *totals = &simulation->process->totals;

	count_in_use(simulation, size, 1);
	totals->allocations++;
	totals->allocated_bytes += size;
	totals->live_blocks++;
	totals->live_bytes += size;
	totals->peak_bytes = MAX(totals->peak_bytes, totals->live_bytes);
	if (!simulation->is_losing_records &&
	    g_rand_double(simulation->random) * sample_weight(size, simulation->sample_bytes) < 1)
		site_table_allocated(simulation->table, &event, stack_ref_of(stack, true));
	return block;
}

static void free_unmatched(struct simulation *simulation, struct block_event event)
{
	struct process *process = simulation->process;

	event.address = simulation->next_address += 16;
	process->totals.unmatched_frees = figure_add(process->totals.unmatched_frees, figure_of(1));
	if (process->allocator == ALLOCATOR_GLIBC) {
		event.size = MAX(32, (event.size + 8 + 15) / 16 * 16);
		if (event.size >= 128 * KIB)
			event.size += getpagesize() - event.size % getpagesize();
		process->unmatched_bytes =
			figure_add(process->unmatched_bytes, figure_of(event.size));
	} else if (process->allocator == ALLOCATOR_JEMALLOC) {
		event.size = slab_size(event.size);
		process->unmatched_bytes =
			figure_add(process->unmatched_bytes, figure_of(event.size));
	} else {
		process->unmatched_bytes = figure_of(event.size = UNMEASURED);
	}
	site_table_freed_unmatched(simulation->table, &event, 1);
}

void simulate_free(struct simulation *simulation, struct simulated_block block)
{
	const struct block_event event = event_of(simulation, block);
	struct totals *totals = &simulation->process->totals;

	count_in_use(simulation, block.size, -1);
	if (!block.address) {
		if (is_measured(totals->unmatched_frees))
			free_unmatched(simulation, event);
		return;
	}
	totals->live_blocks--;
	totals->live_bytes -= block.size;
	if (!simulation->is_losing_records)
		site_table_freed(simulation->table, &event);
}

void simulation_miss_old_frees(struct simulation *simulation)
{
	simulation->process->totals.unmatched_frees = NOT_MEASURED;
	simulation->process->unmatched_bytes = NOT_MEASURED;
}

void simulation_count(struct simulation *simulation)
{
	site_table_add_counts(simulation->table, &simulation->in_use, simulation->now_ns);
}

void simulation_export(struct simulation *simulation)
{
	g_array_set_size(simulation->process->sites, 0);
	simulation->process->end_ns = simulation->now_ns;
	site_table_export(simulation->table, simulation->stacks, simulation->process);
}

const struct site *simulated_site(const struct simulation *simulation, stack_id stack)
{
	const GArray *sites = simulation->process->sites;

	for (guint i = 0; i < sites->len; i++)
		if (g_array_index(sites, struct site, i).stack == stack)
			return &g_array_index(sites, struct site, i);
	return NULL;
}
