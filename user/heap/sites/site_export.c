#include <math.h>

#include "heap/growth/process_verdict.h"
#include "heap/sites/site_state.h"

static struct site *exported(const struct process *process, uint32_t index)
{
	return &g_array_index(process->sites, struct site, index);
}

static struct figure margin_of(const struct site_table *table, double variance)
{
	return table->sample_bytes == WEIGHTS_IN_EVENTS
		       ? figure_of((uint64_t)ceil(1.96 * sqrt(MAX(variance, 0))))
		       : NOT_MEASURED;
}

static struct site export_site(const struct site_table *table, const struct site_state *state)
{
	struct site site = {
		.stack = state->stack.id,
		.stack_complete = state->stack.complete,
		.function = state->stack.id == NO_STACK ? FUNCTION_UNKNOWN : state->function,
		.allocations = state->allocations,
		.allocated_bytes = state->allocated_bytes,
		.live_blocks = state->live_blocks,
		.live_bytes = state->live_bytes,
		.samples = state->samples,
		.allocations_margin = margin_of(table, state->variance),
		.live_blocks_margin = margin_of(table, state->live_variance),
		.bytes_at_peak =
			figure_of(state->peak_number == table->peak_number ? state->bytes_at_peak
									   : state->live_bytes),
		.temporary = table->sample_bytes ? NOT_MEASURED : figure_of(state->temporary),
	};

	if (table->has_lost_records)
		site.bytes_at_peak = site.temporary = NOT_MEASURED;
	histogram_add(&site.sizes, state->run_bin, state->run_length);
	return site;
}

static uint64_t histogram_of(const struct site_bin *entry)
{
	return (entry->key - 1) / SIZE_BINS;
}

/* In the table's own order, nearly every addition to a histogram would miss the cache. */
static GArray *bins_by_histogram(const struct site_table *table, size_t histogram_count)
{
	g_autofree uint32_t *places = g_new0(uint32_t, histogram_count + 1);
	GArray *sorted = g_array_new(FALSE, FALSE, sizeof(struct site_bin));

	FLAT_EACH(&table->bins, const struct site_bin, entry)
		places[histogram_of(entry) + 1]++;
	for (size_t i = 0; i < histogram_count; i++)
		places[i + 1] += places[i];
	g_array_set_size(sorted, places[histogram_count]);
	FLAT_EACH(&table->bins, const struct site_bin, entry)
		g_array_index(sorted, struct site_bin, places[histogram_of(entry)]++) = *entry;
	return sorted;
}

static void export_histograms(const struct site_table *table, struct process *process)
{
	g_autoptr(GArray) bins = bins_by_histogram(table, 2 * (size_t)process->sites->len);

	FOR_EACH(const struct site_bin, entry, bins) {
		const uint64_t histogram = histogram_of(entry);
		const uint32_t bin = (entry->key - 1) % SIZE_BINS;
		struct site *site = exported(process, histogram / 2);

		if (histogram % 2 == SITE_SIZES)
			histogram_add(&site->sizes, bin, entry->count);
		else if (!table->has_lost_records)
			histogram_add(&site->lifetimes, bin, entry->count);
	}
}

/* Sets the ages of the sites' oldest blocks, and fills the census if the verdict needs it. */
static void export_blocks(const struct site_table *table, struct process *process,
			  struct census *census)
{
	const bool is_needed = growth_can_be_judged(process) || table->history.old_blocks;

	FLAT_EACH(&table->blocks, const struct live_block, block) {
		struct site *site = exported(process, block->site);
		const uint64_t age_ns = process->end_ns - MIN(block->time_ns, process->end_ns);
		const struct aged_block aged = aged_block_of(table, block);

		figure_raise(&site->oldest_live_ns, age_ns);
		if (is_needed)
			census_add(census, &aged);
	}
	census_finish(census);
}

static struct site *site_without_stack(struct process *process)
{
	const struct site empty = { 0 };

	for (guint i = 0; i < process->sites->len; i++)
		if (exported(process, i)->stack == NO_STACK)
			return exported(process, i);
	return exported(process, g_array_append_val(process->sites, empty)->len - 1);
}

static void take_off(uint64_t *rest, uint64_t amount)
{
	*rest -= MIN(*rest, amount);
}

/* Allocations that reached only the totals go to the site with no stack. */
static void add_remainder(const struct site_table *table, struct process *process)
{
	struct totals rest = process->totals;

	for (guint i = 0; i < process->sites->len; i++) {
		const struct site *site = exported(process, i);

		take_off(&rest.allocations, site->allocations);
		take_off(&rest.allocated_bytes, site->allocated_bytes);
		take_off(&rest.live_blocks, site->live_blocks);
		take_off(&rest.live_bytes, site->live_bytes);
	}
	if (!rest.allocations && !rest.live_blocks)
		return;

	struct site *site = site_without_stack(process);

	site->allocations += rest.allocations;
	site->samples += rest.allocations;
	site->allocated_bytes += rest.allocated_bytes;
	site->live_blocks += rest.live_blocks;
	site->live_bytes += rest.live_bytes;
	if (!table->has_lost_records)
		figure_raise(&site->bytes_at_peak, 0);
}

/*
 * Threads' calls may reach us in another order than they were counted in, which moves the peak by
 * the calls in flight. The difference is settled with the site that made the peak, then the rest.
 */
static void settle_peak(const struct site_table *table, struct process *process)
{
	const guint count = process->sites->len;
	const uint64_t counted = process->totals.peak_bytes;
	uint64_t excess = table->peak_bytes;

	if (!count || table->has_lost_records)
		return;
	take_off(&excess, counted);
	if (counted > table->peak_bytes) {
		struct figure *bytes = &exported(process, table->peak_site)->bytes_at_peak;

		*bytes = figure_add(*bytes, figure_of(counted - table->peak_bytes));
	}
	for (guint i = 0; i < count && excess; i++) {
		struct figure *bytes =
			&exported(process, (table->peak_site + i) % count)->bytes_at_peak;
		const uint64_t taken = MIN(figure_or_zero(*bytes), excess);

		*bytes = figure_of(figure_or_zero(*bytes) - taken);
		excess -= taken;
	}
}

void site_table_export(struct site_table *table, const struct stack_table *stacks,
		       struct process *process)
{
	for (guint i = 0; i < table->sites->len; i++) {
		const struct site site = export_site(table, site_at(table, i));

		g_array_append_val(process->sites, site);
	}
	export_histograms(table, process);
	process->peak_ns = table->peak_number && !table->has_lost_records
				   ? figure_of(table->peak_ns)
				   : NOT_MEASURED;

	AUTO(census) *census = census_new(&table->history, growth_judged_until(process));

	export_blocks(table, process, census);
	growth_judge(census, table->may_hold_freed_blocks ? NULL : stacks, table->sample_bytes,
		     process);
	if (table->has_lost_records)
		growth_add_doubt(process, DOUBT_LOST_RECORDS);
	if (table->sample_bytes)
		return;
	add_remainder(table, process);
	settle_peak(table, process);
}
