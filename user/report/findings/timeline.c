#include "report/findings/parts.h"

#include "base/clock.h"

/* A trend is read from the later half of a process's time, in this many parts. */
#define STRETCHES 4
#define MIN_STRETCH_NS (500 * NS_PER_MS)
#define MIN_GROWTH_BYTES (512 * KIB)
/* The most that an allocator commonly adds to a small block. */
#define BLOCK_OVERHEAD_BYTES 32

static const struct ledger_part {
	size_t offset;
	const char *where;
} ledger_parts[] = {
	{ offsetof(struct ledger, heap_free), "free memory that the allocator keeps" },
	{ offsetof(struct ledger, anonymous),
	  "outside malloc's heap: a runtime's own pools, or direct mappings" },
	{ offsetof(struct ledger, stacks), "in threads' stacks" },
	{ offsetof(struct ledger, files), "in mapped files, which the kernel can drop" },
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

/* The lowest level in each stretch, which bursts of work do not move. */
struct floors {
	uint64_t stretch_ns;
	struct figure rss[STRETCHES];
	struct figure live[STRETCHES];
	/* RSS follows the heap's highest level, with overhead, even after frees. */
	struct figure heap_tops[STRETCHES];
};

static void lower(struct figure *floor, struct figure level)
{
	if (figure_or(level, UINT64_MAX) < figure_or(*floor, UINT64_MAX))
		*floor = level;
}

/* A stretch with no sample is not measured. */
static struct floors find_floors(const struct process *process, uint64_t stretch_ns)
{
	struct floors floors = { .stretch_ns = stretch_ns };

	FOR_EACH(const struct timeline_sample, sample, process->timeline) {
		const uint64_t at =
			process_age_ns(process, sample->time_ns) / stretch_ns - STRETCHES;

		if (at >= STRETCHES || sample->live_bytes == UNMEASURED)
			continue;
		lower(&floors.rss[at], sample->rss_bytes);
		lower(&floors.live[at], figure_of(sample->live_bytes));
		figure_raise(&floors.heap_tops[at],
			     sample->live_bytes + BLOCK_OVERHEAD_BYTES * sample->live_blocks);
	}
	return floors;
}

/* 0 unless both levels are measured. */
static uint64_t rise(struct figure from, struct figure to)
{
	return figure_or_zero(to) - MIN(figure_or_zero(to), figure_or(from, UINT64_MAX));
}

static uint64_t rise_per_minute(const struct floors *floors, const struct figure *levels)
{
	const double minutes = (STRETCHES - 1.0) * floors->stretch_ns / (60 * NS_PER_S);

	return MIN(rise(levels[0], levels[STRETCHES - 1]) / minutes, 0x1p63);
}

/* Every stretch must have a fair share in the rise. */
static bool rises_steadily(const struct figure *levels)
{
	const uint64_t whole = rise(levels[0], levels[STRETCHES - 1]);

	for (size_t i = 1; i < STRETCHES; i++)
		if (rise(levels[i - 1], levels[i]) < whole / 10)
			return false;
	return whole >= MIN_GROWTH_BYTES;
}

/* The part of the ledger, other than live blocks, that has most of the growth; or NULL. */
static const char *where_it_grows(const struct process *process)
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
			return ledger_parts[i].where;
	}
	return NULL;
}

static void add_rss_trend(GArray *findings, const struct view *view,
			  const struct view_process *shown, const struct floors *floors)
{
	const uint64_t rate = rise_per_minute(floors, floors->rss);
	const uint64_t heap_rate = rise_per_minute(floors, floors->heap_tops);
	const uint64_t sites_rate = view_growth_per_minute(shown);
	const char *where = where_it_grows(shown->process);
	/* New blocks pile up in the timeline even where they only replace older ones. */
	const bool only_turns_over = where &&
				     figure_or_zero(shown->process->totals.unmatched_frees) &&
				     findings_rule_out_growth(view, shown);

	if (rises_steadily(floors->rss) &&
	    (MAX(heap_rate, sites_rate) < rate / 2 || only_turns_over))
		findings_add(findings, FINDING_WARNING, 0,
			     "RSS grows by %s/min, and most of that is %s.", format_size(rate).text,
			     where ?: "not in new blocks");
}

/* A program that frees its heap as it exits has still grown until then. */
static uint64_t time_at_work_ns(const struct process *process)
{
	const uint64_t duration_ns = process_duration_ns(process);
	const uint64_t peak_ns = process_age_ns(process, figure_or_zero(process->peak_ns));
	const bool freed_at_exit = process->ending == ENDING_EXITED &&
				   process->totals.live_bytes < process->totals.peak_bytes / 2 &&
				   peak_ns > duration_ns - duration_ns / 2 / STRETCHES;

	return freed_at_exit ? peak_ns : duration_ns;
}

static struct floors find_heap_floors(const struct process *process)
{
	return find_floors(process, MAX(time_at_work_ns(process) / 2 / STRETCHES, 1));
}

bool findings_heap_rises(const struct process *process)
{
	const struct floors floors = find_heap_floors(process);

	return process->origin == ORIGIN_EXEC && rises_steadily(floors.live);
}

/* Growth may be spread over many sites, of which none stands out; or there may be no stacks. */
static void add_heap_trend(GArray *findings, const struct view_process *shown)
{
	const struct process *process = shown->process;
	const struct floors floors = find_heap_floors(process);
	const uint64_t rate = rise_per_minute(&floors, floors.live);

	if (!findings_heap_rises(process) || view_growth_per_minute(shown) >= rate / 2)
		return;
	if (time_at_work_ns(process) < process_duration_ns(process))
		findings_add(
			findings, FINDING_ADVICE, 0,
			"The heap grew by %s/min until the exit freed it, so look at who held the "
			"peak.",
			format_size(rate).text);
	else
		findings_add(findings, FINDING_WARNING, 0, "The heap as a whole grows by %s/min.",
			     format_size(rate).text);
}

void findings_add_trends(GArray *findings, const struct view *view,
			 const struct view_process *shown, uint64_t explained_rss_rate)
{
	const uint64_t stretch_ns = process_duration_ns(shown->process) / 2 / STRETCHES;

	if (stretch_ns < MIN_STRETCH_NS)
		return;

	const struct floors floors = find_floors(shown->process, stretch_ns);

	if (!explained_rss_rate || explained_rss_rate < rise_per_minute(&floors, floors.rss) / 2)
		add_rss_trend(findings, view, shown, &floors);
	add_heap_trend(findings, shown);
}
