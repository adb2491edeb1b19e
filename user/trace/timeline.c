#include "trace/timeline.h"

/* The newest samples stay as they are, for those who read a trace while it runs. */
enum {
	MAX_SAMPLES = 1024,
	UNMERGED_SAMPLES = 32
};

static struct figure sum(struct figure a, struct figure b)
{
	return !is_measured(a) ? b : figure_of(figure_or_zero(a) + figure_or_zero(b));
}

static void absorb(struct timeline_sample *later, const struct timeline_sample *earlier)
{
	later->allocations += earlier->allocations;
	later->allocated_bytes += earlier->allocated_bytes;
	later->frees += earlier->frees;
	later->freed_bytes += earlier->freed_bytes;
	later->given_back_calls = sum(later->given_back_calls, earlier->given_back_calls);
	later->given_back_bytes = sum(later->given_back_bytes, earlier->given_back_bytes);
	/* Readings are rare. One that is kept brings its RSS along, so that the ledger adds up. */
	if (!is_measured(later->ledger.files) && is_measured(earlier->ledger.files)) {
		later->mallinfo = earlier->mallinfo;
		later->ledger = earlier->ledger;
		later->gate_bytes = earlier->gate_bytes;
		later->shared_file_bytes = earlier->shared_file_bytes;
		later->rss_bytes = earlier->rss_bytes;
	}
}

/* Leaves one sample for each equal stretch of time, so that the old part is as fine as the new. */
static void thin_out(GArray *timeline)
{
	struct timeline_sample *samples = (struct timeline_sample *)timeline->data;
	const guint old = timeline->len - UNMERGED_SAMPLES;
	const uint64_t first_ns = samples[0].time_ns;
	const uint64_t stretch_ns = (samples[old].time_ns - first_ns) / (MAX_SAMPLES / 2) + 1;
	guint kept = 1;

	for (guint i = 1; i < old; i++) {
		if ((samples[i].time_ns - first_ns) / stretch_ns ==
		    (samples[i + 1].time_ns - first_ns) / stretch_ns)
			absorb(&samples[i + 1], &samples[i]);
		else
			samples[kept++] = samples[i];
	}
	g_array_remove_range(timeline, kept, old - kept);
}

static uint64_t advance(uint64_t *covered, uint64_t now)
{
	if (now == UNMEASURED)
		return UNMEASURED;

	const uint64_t added = now - MIN(*covered, now);

	*covered += added;
	return added;
}

void timeline_add(struct process *process, struct timeline_mark *mark, uint64_t time_ns,
		  struct figure rss_bytes, struct figure gate_bytes)
{
	const struct totals *totals = &process->totals;
	const struct timeline_sample sample = {
		.time_ns = time_ns,
		.live_blocks = totals->live_blocks,
		.live_bytes = totals->live_bytes,
		.allocations = advance(&mark->totals.allocations, totals->allocations),
		.allocated_bytes = advance(&mark->totals.allocated_bytes, totals->allocated_bytes),
		.frees = advance(&mark->totals.frees, totals->frees),
		.freed_bytes = advance(&mark->totals.freed_bytes, totals->freed_bytes),
		.given_back_calls = figure_of(advance(
			&mark->given_back_calls, figure_or(process->given_back_calls, UNMEASURED))),
		.given_back_bytes = figure_of(advance(
			&mark->given_back_bytes, figure_or(process->given_back_bytes, UNMEASURED))),
		.rss_bytes = rss_bytes,
		.gate_bytes = gate_bytes,
	};

	if (process->timeline->len >= MAX_SAMPLES)
		thin_out(process->timeline);
	g_array_append_val(process->timeline, sample);
}
