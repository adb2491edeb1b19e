#include "heap/growth/process_verdict.h"

#include <math.h>

#include "base/clock.h"
#include "base/units.h"
#include "heap/growth/readings.h"

#define MIN_TRACE_NS (2 * NS_PER_S)
/* Resident memory creeps by this much as stacks and buffers are first touched. */
#define MIN_RESIDENT_GAIN_BYTES (512 * KIB)
/* A leak shows once it has left about this many blocks, or samples. */
#define BLOCKS_TO_SHOW 4
#define SMALL_BLOCK_BYTES 256

static struct figure live_of(G_GNUC_UNUSED const struct process *process,
			     const struct timeline_sample *sample)
{
	return figure_of(sample->live_bytes);
}

static struct figure in_use_of(G_GNUC_UNUSED const struct process *process,
			       const struct timeline_sample *sample)
{
	return figure_add(sample->mallinfo.uordblks,
			  figure_of(figure_or_zero(sample->mallinfo.hblkhd)));
}

static struct figure allocated_of(const struct process *process,
				  const struct timeline_sample *sample)
{
	return is_measured(process->memory.mallinfo.uordblks) || process->origin != ORIGIN_EXEC
		       ? in_use_of(process, sample)
		       : live_of(process, sample);
}

static struct figure resident_blocks_of(G_GNUC_UNUSED const struct process *process,
					const struct timeline_sample *sample)
{
	return sample->ledger.heap_in_use;
}

/* The gate of --inject is ours. */
static struct figure rss_of(G_GNUC_UNUSED const struct process *process,
			    const struct timeline_sample *sample)
{
	return is_measured(sample->rss_bytes) ? figure_of(fdim(figure_or_zero(sample->rss_bytes),
							       figure_or_zero(sample->gate_bytes)))
					      : NOT_MEASURED;
}

/* The kernel can drop the pages of files, and the preload engine's buffers are ours. */
static struct figure own_rss_of(const struct process *process, const struct timeline_sample *sample)
{
	const bool has_buffers = figure_or_zero(process->memory.tracer_bytes);
	const struct figure rss = rss_of(process, sample);
	const uint64_t left_out =
		figure_or_zero(sample->ledger.files) +
		figure_or_zero(has_buffers ? sample->ledger.shared : sample->shared_file_bytes);

	return is_measured(sample->ledger.files) && is_measured(rss)
		       ? figure_of(fdim(figure_or_zero(rss), left_out))
		       : NOT_MEASURED;
}

/* A program that frees its heap as it exits has still grown until then. */
uint64_t growth_judged_until(const struct process *process)
{
	const uint64_t duration_ns = process->end_ns - process->start_ns;
	const uint64_t peak_ns = figure_or_zero(process->peak_ns);
	const bool freed_at_exit = process->ending == ENDING_EXITED &&
				   process->totals.live_bytes < process->totals.peak_bytes / 2 &&
				   peak_ns > process->end_ns - duration_ns / 8;

	return freed_at_exit ? MIN(peak_ns, process->end_ns - 1) : process->end_ns;
}

bool growth_can_be_judged(const struct process *process)
{
	return process->end_ns > process->start_ns &&
	       process->end_ns - process->start_ns >= MIN_TRACE_NS;
}

static double judged_minutes(const struct process *process)
{
	return (double)(growth_judged_until(process) - process->start_ns) / (60 * NS_PER_S);
}

static bool judge_figure(const struct process *process, sample_figure *figure_in, struct slope *out)
{
	return timeline_judge(process, growth_judged_until(process), figure_in, out);
}

static bool has_dropped_files(const struct process *process)
{
	FOR_EACH(const struct timeline_sample, sample, process->timeline)
		if (figure_or_zero(sample->ledger.files) >
		    figure_or_zero(process->memory.ledger.files) + MIN_RESIDENT_GAIN_BYTES)
			return true;
	return false;
}

/* The kernel's RSS is read often, and the share of files in it only as the cost allows. */
static bool judge_rss(const struct process *process, struct slope *out)
{
	struct slope own;
	bool has_own = judge_figure(process, own_rss_of, &own);

	if (!judge_figure(process, rss_of, out))
		return false;
	/* The few readings may all fall on the rise of a burst. */
	if (has_own && own.trend == TREND_GROWING && out->trend != TREND_GROWING)
		has_own = has_dropped_files(process);
	if (has_own && (own.trend != TREND_UNKNOWN || own.rate < out->rate / 2))
		*out = own;
	else if (has_own)
		out->rate = MIN(out->rate, own.rate);
	if (out->rate * judged_minutes(process) < MIN_RESIDENT_GAIN_BYTES)
		out->trend = TREND_LEVEL;
	return true;
}

static bool may_have_old_frees(const struct process *process)
{
	return process->origin != ORIGIN_EXEC && figure_or(process->totals.unmatched_frees, 1);
}

/* What is live, less the old blocks that were freed, at the sizes that they were asked for. */
static struct signed_figure net_growth(const struct census *census, const struct process *process)
{
	double net = process->totals.live_bytes;

	if (!may_have_old_frees(process))
		return signed_figure_of(net);
	if (is_measured(process->unmatched_bytes) && census->history->old_blocks) {
		for (unsigned class = 0; class < BLOCK_CLASSES; class ++)
			net -= census->old_weight * census->history->old_bytes[class] *
			       census_requested_share(census, class);
		return signed_figure_of(llround(net));
	}

	const struct timeline_sample *first = NULL, *last = NULL;

	FOR_EACH(const struct timeline_sample, sample, process->timeline) {
		last = is_measured(in_use_of(process, sample)) ? sample : last;
		first = first ?: last;
	}
	if (!first ||
	    last->time_ns - first->time_ns < (process->end_ns - process->start_ns) * 3 / 4)
		return (struct signed_figure){ 0 };
	return signed_figure_of(figure_or_zero(in_use_of(process, last)) -
				figure_or_zero(in_use_of(process, first)));
}

/* The sites whose blocks are large enough to hold the gain may be the ones that fill. */
static void blame_large_blocks(struct process *process, double rate)
{
	struct site *only = NULL;
	unsigned count = 0;

	FOR_EACH(struct site, site, process->sites) {
		if (site->trend == TREND_GROWING || !site->live_blocks ||
		    (double)site->live_bytes / site->live_blocks <
			    rate * judged_minutes(process) / 2)
			continue;
		site->trend = TREND_UNKNOWN;
		site->level_since_ns = NOT_MEASURED;
		only = site;
		count++;
	}
	if (count == 1 && process->origin == ORIGIN_EXEC && only->stack != NO_STACK) {
		only->trend = TREND_GROWING;
		only->growth_bytes_per_minute = rate;
	}
}

/* The rate at which pages become resident inside blocks, beyond what new blocks account for. */
static double touching_rate(const struct process *process)
{
	const struct timeline_sample *before = NULL;
	double bytes = 0;

	FOR_EACH(const struct timeline_sample, sample, process->timeline) {
		if (!is_measured(sample->ledger.heap_in_use) ||
		    !is_measured(allocated_of(process, sample)))
			continue;
		if (before)
			bytes += fdim(fdim(figure_or_zero(sample->ledger.heap_in_use),
					   figure_or_zero(before->ledger.heap_in_use)),
				      fdim(figure_or_zero(allocated_of(process, sample)),
					   figure_or_zero(allocated_of(process, before))));
		before = sample;
	}
	return bytes / judged_minutes(process);
}

/* The steady rise of the RSS that comes from large blocks being filled. */
static double filling_rate(const struct process *process, const struct heap_verdict *heap)
{
	struct slope resident, rss;

	if (!judge_rss(process, &rss) || rss.trend != TREND_GROWING ||
	    !judge_figure(process, resident_blocks_of, &resident))
		return 0;

	/* A large heap is read too seldom for a shape, which the RSS must then vouch for. */
	const bool is_steady =
		resident.trend == TREND_GROWING ||
		(resident.trend == TREND_UNKNOWN && is_about(resident.rate, rss.rate));

	if (!is_steady || resident.rate < 2 * heap->rate ||
	    touching_rate(process) < resident.rate / 2 ||
	    resident.rate * judged_minutes(process) < MIN_RESIDENT_GAIN_BYTES)
		return 0;
	return fdim(MIN(resident.rate, rss.rate), heap->rate);
}

/* For a trace without sites. */
static struct heap_verdict judge_totals(const struct process *process)
{
	struct heap_verdict heap = { .rate = 0 };

	heap.has_whole = judge_figure(process, may_have_old_frees(process) ? in_use_of : live_of,
				      &heap.whole);
	heap.rate = heap.whole.trend == TREND_GROWING ? heap.whole.rate : 0;
	heap.smallest_leak = heap.whole.margin;
	return heap;
}

static uint64_t longer_trace_ns(const struct process *process)
{
	static const uint64_t seconds[] = { 30, 60, 120, 300, 600, 1800, 3600 };
	const uint64_t least_ns = 3 * (process->end_ns - process->start_ns);

	for (size_t i = 0; i < G_N_ELEMENTS(seconds); i++)
		if (seconds[i] * NS_PER_S >= least_ns)
			return seconds[i] * NS_PER_S;
	return (least_ns / (3600 * NS_PER_S) + 1) * 3600 * NS_PER_S;
}

void growth_add_doubt(struct process *process, enum doubt doubt)
{
	struct growth *growth = &process->growth;

	if (growth->trend == TREND_GROWING || (growth->doubt && growth->doubt < doubt))
		return;
	growth->trend = TREND_UNKNOWN;
	growth->doubt = doubt;
	growth->smallest_leak_bytes_per_minute = NOT_MEASURED;
	growth->suggested_trace_ns = doubt == DOUBT_CUT_SHORT || doubt == DOUBT_LOST_RECORDS
					     ? NOT_MEASURED
					     : figure_of(longer_trace_ns(process));
}

static void add_rate(struct growth *growth, double rate)
{
	growth->bytes_per_minute =
		figure_of(figure_or_zero(growth->bytes_per_minute) + MIN(ceil(rate), 0x1p62));
	if (rate <= 0)
		return;
	growth->trend = TREND_GROWING;
	growth->doubt = DOUBT_NONE;
	growth->smallest_leak_bytes_per_minute = growth->suggested_trace_ns = NOT_MEASURED;
}

/* The all-clear stands only if the sites, the whole heap and the RSS all allow it. */
static void conclude(struct process *process, const struct heap_verdict *heap)
{
	struct growth *growth = &process->growth;
	struct slope rss = { .trend = TREND_LEVEL };

	growth->trend = TREND_LEVEL;
	growth->freed_at_exit = growth_judged_until(process) < process->end_ns;
	if (judge_rss(process, &rss))
		growth->rss_bytes_per_minute =
			figure_of(rss.trend == TREND_GROWING ? MIN(rss.rate, 0x1p62) : 0);
	add_rate(growth, heap->rate);
	if (!heap->has_whole && !heap->needs_no_whole)
		growth_add_doubt(process,
				 may_have_old_frees(process) ? DOUBT_OLD_BLOCKS : DOUBT_TOO_SHORT);
	if (heap->has_suspects)
		growth_add_doubt(process, DOUBT_SITE_RISES);
	if (heap->has_whole && heap->whole.trend != TREND_LEVEL)
		growth_add_doubt(process, DOUBT_HEAP_RISES);
	if (rss.trend != TREND_LEVEL)
		growth_add_doubt(process, DOUBT_RSS_RISES);
}

void growth_judge(const struct census *census, const struct stack_table *stacks,
		  uint64_t sample_bytes, struct process *process)
{
	struct growth *growth = &process->growth;

	*growth = (struct growth){ 0 };
	process->net_growth_bytes = net_growth(census, process);
	process->net_growth_bytes_per_minute = (struct signed_figure){ 0 };
	if (!growth_can_be_judged(process)) {
		growth_add_doubt(process, DOUBT_TOO_SHORT);
		return;
	}

	const struct heap_verdict heap =
		stacks ? judge_sites(census, process->sites, stacks) : judge_totals(process);
	const double filling = filling_rate(process, &heap);
	const double few_blocks_rate =
		BLOCKS_TO_SHOW * MAX(sample_bytes, SMALL_BLOCK_BYTES) / judged_minutes(process);

	if (heap.rate || heap.has_whole)
		process->net_growth_bytes_per_minute =
			signed_figure_of(ceil(heap.rate ?: heap.whole.rate));
	if (filling && stacks)
		blame_large_blocks(process, filling);
	growth->smallest_leak_bytes_per_minute =
		figure_of(MAX(heap.smallest_leak, few_blocks_rate));
	growth->filling_bytes_per_minute = figure_of(ceil(filling));
	conclude(process, &heap);
	add_rate(growth, filling);
}

void growth_add_mappings(struct process *process, const struct heap_verdict *mappings)
{
	add_rate(&process->growth, mappings->rate);
	if (mappings->has_suspects)
		growth_add_doubt(process, DOUBT_SITE_RISES);
}

void growth_add_lost_blocks(struct process *process)
{
	double named = 0, added = 0;

	FOR_EACH(struct site, site, process->sites) {
		const uint64_t lost_bytes = figure_or_zero(site->lost_bytes);

		if (site->trend != TREND_GROWING && site->rise_bytes_per_minute &&
		    site->stack != NO_STACK && lost_bytes > site->live_bytes / 2) {
			site->trend = TREND_GROWING;
			added += site->growth_bytes_per_minute = site->rise_bytes_per_minute;
		}
		named += site->growth_bytes_per_minute;
	}
	FOR_EACH(const struct map_site, site, process->map_sites)
		named += site->growth_bytes_per_minute;

	/* The process's rate may have had these blocks in it already, without a site. */
	added = MIN(added, fdim(named, figure_or_zero(process->growth.bytes_per_minute)));
	if (!added)
		return;
	process->net_growth_bytes_per_minute = signed_figure_of(
		added + (process->growth.trend == TREND_GROWING
				 ? signed_figure_or(process->net_growth_bytes_per_minute, 0)
				 : 0));
	add_rate(&process->growth, added);
}

/* Such a profile has a verdict on each site, but left many small ones unknown. */
static void complete_old_process(const struct profile *profile, struct process *process)
{
	const uint64_t least_suspect = MAX(64 * KIB, process->totals.live_bytes / 100);
	struct heap_verdict heap = { .whole.trend = TREND_LEVEL };
	double sites_rate = 0;

	if (process->origin == ORIGIN_EXEC && growth_can_be_judged(process)) {
		const struct heap_verdict totals = judge_totals(process);

		heap = totals.has_whole ? totals : heap;
	}
	FOR_EACH(const struct site, site, process->sites) {
		heap.has_whole |= site->trend != TREND_UNKNOWN;
		heap.has_suspects |= site->trend == TREND_UNKNOWN && site->stack != NO_STACK &&
				     site->live_bytes > least_suspect;
		sites_rate +=
			site->trend == TREND_GROWING ? MAX(site->growth_bytes_per_minute, 1) : 0;
	}
	heap.rate = sites_rate < heap.rate / 2 ? heap.rate : sites_rate;
	if (growth_can_be_judged(process))
		conclude(process, &heap);
	else
		add_rate(&process->growth, heap.rate);
	if (!growth_can_be_judged(process) || !heap.has_whole || profile->sample_bytes)
		growth_add_doubt(process, DOUBT_TOO_SHORT);
	if (profile->losses[LOSS_STACK_DROPPED] || profile->losses[LOSS_RECORD_DROPPED])
		growth_add_doubt(process, DOUBT_LOST_RECORDS);
	if (profile->stop_reason == STOP_OVERHEAD)
		growth_add_doubt(process, DOUBT_CUT_SHORT);
}

void growth_complete_old_profile(struct profile *profile)
{
	const bool is_trace = profile->engine == ENGINE_BPF || profile->engine == ENGINE_PRELOAD;

	for (guint i = 0; is_trace && i < profile->processes->len; i++) {
		struct process *process = profile->processes->pdata[i];

		if (!process->untraced_reason && !growth_was_judged(&process->growth))
			complete_old_process(profile, process);
	}
}
