#include "report/view/summary.h"

#include <stdlib.h>

#define FIGURE(member)                                                           \
	{                                                                        \
		.name = #member, .type = FIELD_FIGURE, .size = sizeof(uint64_t), \
		.offset = offsetof(struct region_summary, member)                \
	}

const struct field region_summary_fields[] = {
	FIGURE(passes), FIGURE(allocations), FIGURE(allocated_bytes),
	FIGURE(frees),	FIGURE(freed_bytes), FIGURE(peak_bytes),
	{ 0 },
};

static void append_regions(GArray *all, const struct process *process)
{
	FOR_EACH(const struct region, region, process->regions) {
		struct region_summary added = {
			.passes = region->passes,
			.allocations = region->allocations.sum,
			.allocated_bytes = region->allocated_bytes.sum,
			.frees = region->frees.sum,
			.freed_bytes = region->freed_bytes.sum,
			.peak_bytes = region->peak_bytes.max,
		};

		memcpy(added.name, region->name, sizeof(region->name));
		g_array_append_val(all, added);
	}
}

/* A region starts with its name, so this also compares a name with a region. */
static int by_name(const void *a, const void *b)
{
	return strcmp(a, b);
}

static void merge_by_name(GArray *regions)
{
	struct region_summary *merged = (void *)regions->data;
	guint count = 0;

	g_array_sort(regions, by_name);
	FOR_EACH(const struct region_summary, region, regions) {
		if (count && !by_name(&merged[count - 1], region))
			fields_add(region_summary_fields, &merged[count - 1], region);
		else
			merged[count++] = *region;
	}
	g_array_set_size(regions, count);
}

struct summary summary_of(const struct view *view)
{
	struct summary summary = { .totals = ZERO_TOTALS,
				   .regions = g_array_sized_new(FALSE, FALSE,
								sizeof(struct region_summary), 1) };

	summary.totals.lost_blocks = summary.totals.lost_bytes = figure_of(0);
	FOR_EACH(const struct view_process, shown, view->processes) {
		const struct process *process = shown->process;

		if (process->untraced_reason)
			continue;
		struct totals totals = process->totals;

		/* An exec hands all the memory back, and is not searched. */
		if (process->ending == ENDING_EXEC)
			totals.lost_blocks = totals.lost_bytes = figure_of(0);
		fields_add(totals_fields, &summary.totals, &totals);
		/* A fork often execs before its first reading, with only its parent's pages. */
		if (process->ending != ENDING_EXEC || is_measured(process->memory.peak_rss_bytes))
			summary.peak_rss_bytes =
				MAX(summary.peak_rss_bytes,
				    figure_or(process->memory.peak_rss_bytes, UNMEASURED));
		append_regions(summary.regions, process);
	}
	merge_by_name(summary.regions);
	return summary;
}

void summary_clear(struct summary *summary)
{
	g_clear_pointer(&summary->regions, g_array_unref);
}

const struct region_summary *summary_find_region(const struct summary *summary, const char *name)
{
	return bsearch(name, summary->regions->data, summary->regions->len,
		       sizeof(struct region_summary), by_name);
}
