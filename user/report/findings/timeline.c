#include "report/findings/parts.h"

#include "report/view/runtimes.h"

static const struct ledger_part {
	size_t offset;
	const char *where;
} ledger_parts[] = {
	{ offsetof(struct ledger, heap_free), "free memory that the allocator keeps" },
	{ offsetof(struct ledger, anonymous),
	  "outside malloc's heap: a runtime's own pools, or direct mappings" },
	{ offsetof(struct ledger, stacks), "in threads' stacks" },
	{ offsetof(struct ledger, shared), "in shared mappings" },
};

static struct figure sampled_rss(const struct process *process, bool last)
{
	struct figure rss_bytes = NOT_MEASURED;

	FOR_EACH(const struct timeline_sample, sample, process->timeline)
		if (is_measured(sample->rss_bytes) && (last || !is_measured(rss_bytes)))
			rss_bytes = sample->rss_bytes;
	return rss_bytes;
}

bool process_reading_is_stale(const struct process *process)
{
	const uint64_t read = figure_or_zero(process->memory.rss_bytes);
	const uint64_t last = figure_or_zero(sampled_rss(process, true));

	return process->ending == ENDING_OUT_OF_MEMORY ||
	       (last && MAX(read, last) - MIN(read, last) > last / 10);
}

void findings_describe_rss(GString *text, const struct process *process)
{
	const struct memory_reading *memory = &process->memory;
	const struct figure first = sampled_rss(process, false);
	const struct figure last =
		process_reading_is_stale(process) ? sampled_rss(process, true) : memory->rss_bytes;

	if (!is_measured(memory->peak_rss_bytes))
		return;
	/* The kernel takes a killed process's pages before they can be counted. */
	if (process->ending == ENDING_OUT_OF_MEMORY || !is_measured(last))
		g_string_append_printf(text, " RSS was seen to reach %s.",
				       format_measured_size(memory->peak_rss_bytes).text);
	/* The peak of RSS may be from long before the attach. */
	else if (process->origin == ORIGIN_ATTACH && is_measured(first))
		g_string_append_printf(text, " RSS went from %s to %s.",
				       format_measured_size(first).text,
				       format_measured_size(last).text);
	else
		g_string_append_printf(text, " RSS peaked at %s and ended at %s.",
				       format_measured_size(memory->peak_rss_bytes).text,
				       format_measured_size(last).text);
}

/* 0 unless both levels are measured. */
static uint64_t rise(struct figure from, struct figure to)
{
	return figure_or_zero(to) - MIN(figure_or_zero(to), figure_or(from, UINT64_MAX));
}

/* The part of the ledger, other than live blocks, that has most of the growth; or NULL. */
static const struct ledger_part *where_it_grows(const struct process *process)
{
	const uint64_t halfway_ns = process->start_ns + process_duration_ns(process) / 2;
	const struct memory_reading *last = &process->memory;
	const struct timeline_sample *from = NULL;

	FOR_EACH(const struct timeline_sample, sample, process->timeline)
		if (is_measured(sample->ledger.files) && (!from || sample->time_ns <= halfway_ns))
			from = sample;
	if (!from || !rise(from->rss_bytes, last->rss_bytes))
		return NULL;

	const bool is_split =
		is_measured(from->ledger.heap_free) && is_measured(last->ledger.heap_free);

	for (size_t i = 0; i < G_N_ELEMENTS(ledger_parts); i++) {
		const size_t offset = ledger_parts[i].offset;

		if ((is_split || offset != offsetof(struct ledger, anonymous)) &&
		    rise(G_STRUCT_MEMBER(struct figure, &from->ledger, offset),
			 G_STRUCT_MEMBER(struct figure, &last->ledger, offset)) >
			    rise(from->rss_bytes, last->rss_bytes) / 2)
			return &ledger_parts[i];
	}
	return NULL;
}

static uint64_t freed_aligned_bytes(const struct site *site)
{
	return site->function >= FUNCTION_POSIX_MEMALIGN && site->function <= FUNCTION_PVALLOC
		       ? site->allocated_bytes - MIN(site->live_bytes, site->allocated_bytes)
		       : 0;
}

/* glibc asks for an aligned block's size plus its alignment, which the hole of the last one lacks.
 */
static void add_unused_aligned_holes(GArray *findings, const struct view_process *shown)
{
	const struct process *process = shown->process;

	if (process->allocator != ALLOCATOR_GLIBC)
		return;

	AUTO(site_groups) *aligned = site_groups_new(shown, freed_aligned_bytes);
	const struct site_group *first = aligned->groups->len ? aligned->groups->pdata[0] : NULL;

	if (!first || first->weight < process->totals.freed_bytes / 2)
		return;

	g_autofree char *name = site_group_name(first);

	findings_add(
		findings, FINDING_FACT, site_group_first(first)->number,
		"Most of the freed bytes were aligned blocks of %s. glibc cannot fit such a block "
		"into the hole of the last one if small blocks have been kept on both sides.",
		name);
	findings_add_next(findings,
			  "Have %s reuse its aligned blocks, or link with another allocator.",
			  name);
}

void findings_add_rss_growth(GArray *findings, const struct view_process *shown,
			     uint64_t explained_rate)
{
	const struct process *process = shown->process;
	const uint64_t rate = figure_or_zero(process->growth.rss_bytes_per_minute);

	if (figure_or_zero(process->growth.bytes_per_minute) + explained_rate >= rate / 2)
		return;

	const struct ledger_part *part = where_it_grows(process);
	const char *pools = runtime_pools_hint(shown);
	const enum doubt doubt = process->growth.doubt;

	/* The blocks may yet prove to be the cause, and the verdict names the suspects. */
	if (!part && (doubt == DOUBT_SITE_RISES || doubt == DOUBT_HEAP_RISES ||
		      doubt == DOUBT_OLD_BLOCKS || suspects_outweigh_growers(process))) {
		findings_add(findings, FINDING_WARNING, 0, "RSS rises by %s/min.",
			     format_size(rate).text);
		return;
	}
	findings_add(findings, FINDING_WARNING, 0, "RSS grows by %s/min, and most of that is %s.",
		     format_size(rate).text, part ? part->where : "not in new blocks");
	if (part && part->offset == offsetof(struct ledger, heap_free)) {
		add_unused_aligned_holes(findings, shown);
		findings_add_cure(findings, process);
	} else if (pools) {
		findings_add_next(findings, "%s", pools);
	} else if (process->ending == ENDING_RUNNING) {
		findings_add_next(
			findings,
			"Run `heaptap explain %d --duration 1m` to see which mappings grow.",
			process->pid);
	}
}
