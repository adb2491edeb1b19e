#include "top/gauges.h"

#include "base/clock.h"
#include "profile/schema.h"

static void add_sizes(struct gauges *gauges, const struct histogram *sizes)
{
	size_t group = 0;

	for (uint32_t i = 0; i < sizes->length; i++) {
		while (group + 1 < SIZE_CLASSES &&
		       bin_floor(sizes->bins[i].bin) >= (uint64_t)SMALLEST_CLASS_LIMIT << 2 * group)
			group++;
		gauges->sizes[group] += sizes->bins[i].count;
	}
}

static void add_running(struct gauges *gauges, const struct process *process)
{
	const GArray *timeline = process->timeline;
	const struct ledger *ledger = &process->memory.ledger;

	gauges->processes++;
	gauges->totals.live_blocks += process->totals.live_blocks;
	gauges->totals.live_bytes += process->totals.live_bytes;
	gauges->heap_in_use_bytes = figure_add(gauges->heap_in_use_bytes, ledger->heap_in_use);
	gauges->heap_free_bytes = figure_add(gauges->heap_free_bytes, ledger->heap_free);
	if (timeline->len)
		gauges->rss_bytes += figure_or_zero(
			g_array_index(timeline, struct timeline_sample, timeline->len - 1)
				.rss_bytes);
}

static void add_process(struct gauges *gauges, const struct process *process)
{
	gauges->totals.allocations += process->totals.allocations;
	gauges->totals.allocated_bytes += process->totals.allocated_bytes;
	gauges->totals.frees += process->totals.frees;
	gauges->totals.freed_bytes += process->totals.freed_bytes;
	add_sizes(gauges, &process->allocation_sizes);
	if (process->ending == ENDING_RUNNING)
		add_running(gauges, process);
}

void gauges_update(struct gauges *gauges, const struct profile *profile)
{
	const struct gauges before = *gauges;
	const double seconds = (double)(profile->duration_ns - before.time_ns) / NS_PER_S;

	*gauges = (struct gauges){ .time_ns = profile->duration_ns,
				   .heap_in_use_bytes = figure_of(0),
				   .heap_free_bytes = figure_of(0),
				   .is_complete = profile_is_complete(profile) };
	for (guint i = 0; i < profile->processes->len; i++) {
		const struct process *process = profile->processes->pdata[i];

		if (!process->untraced_reason)
			add_process(gauges, process);
	}
	for (const struct field *field = totals_fields; field->name && seconds > 0; field++) {
		const uint64_t now = field_get(field, &gauges->totals);

		field_set(field, &gauges->per_second,
			  (now - MIN(now, field_get(field, &before.totals))) / seconds);
	}
}
