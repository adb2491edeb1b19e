#include "eventlog/feed.h"

/* What has been emitted so far for one process. */
struct progress {
	uint64_t start_ns; /* with the pid, identifies the process */
	int32_t pid;
	/* Sums, and no index: a timeline merges its samples as it grows. */
	struct timeline_sample sum;
	uint64_t last_wait_ns;
	struct mallinfo_figures mallinfo; /* the latest reading */
};

struct event_feed {
	struct event_sink sink;
	GTree *progress; /* a set of struct progress */
	uint64_t lost_calls;
};

static int compare_progress(gconstpointer left, gconstpointer right, gpointer unused G_GNUC_UNUSED)
{
	const struct progress *a = left;
	const struct progress *b = right;

	return figure_compare(a->start_ns, b->start_ns) ?: figure_compare(a->pid, b->pid);
}

DEFINE_SMALLEST_FIRST(earliest_first, struct feed_item, time_ns)

struct event_feed *event_feed_new(struct event_sink sink)
{
	struct event_feed *feed = g_new0(struct event_feed, 1);

	feed->sink = sink;
	feed->progress = g_tree_new_full(compare_progress, NULL, g_free, NULL);
	return feed;
}

void event_feed_free(struct event_feed *feed)
{
	if (feed)
		g_tree_unref(feed->progress);
	g_free(feed);
}

static struct progress *progress_of(struct event_feed *feed, const struct process *process)
{
	const struct progress none = {
		.start_ns = process->start_ns,
		.pid = process->pid,
		.sum.time_ns = process->start_ns,
	};
	struct progress *progress = g_tree_lookup(feed->progress, &none);

	if (!progress) {
		progress = g_memdup2(&none, sizeof(none));
		g_tree_insert(feed->progress, progress, progress);
	}
	return progress;
}

/* The sample, with the other's counts added (sign 1) or taken off (-1). Unmeasured counts are 0. */
static struct timeline_sample combine_counts(struct timeline_sample sample,
					     const struct timeline_sample *other, int64_t sign)
{
	sample.allocations = raw_or_zero(sample.allocations) + sign * other->allocations;
	sample.allocated_bytes =
		raw_or_zero(sample.allocated_bytes) + sign * other->allocated_bytes;
	sample.frees = raw_or_zero(sample.frees) + sign * other->frees;
	sample.freed_bytes = raw_or_zero(sample.freed_bytes) + sign * other->freed_bytes;
	sample.given_back_calls = figure_of(figure_or_zero(sample.given_back_calls) +
					    sign * figure_or_zero(other->given_back_calls));
	sample.given_back_bytes = figure_of(figure_or_zero(sample.given_back_bytes) +
					    sign * figure_or_zero(other->given_back_bytes));
	return sample;
}

static void collect_intervals(struct progress *progress, const struct process *process,
			      GArray *items)
{
	struct timeline_sample sum = { 0 };

	FOR_EACH(const struct timeline_sample, sample, process->timeline) {
		sum = combine_counts(*sample, &sum, 1);
		if (sum.time_ns <= progress->sum.time_ns)
			continue;
		if (is_measured(sample->mallinfo.uordblks))
			progress->mallinfo = sample->mallinfo;

		struct feed_item item = {
			.process = process,
			.time_ns = sum.time_ns,
			.interval = combine_counts(sum, &progress->sum, -1),
			.interval_ns = sum.time_ns - progress->sum.time_ns,
		};

		item.interval.mallinfo = progress->mallinfo;
		g_array_append_val(items, item);
		progress->sum = sum;
	}
}

static void collect_waits(struct progress *progress, const struct process *process, GArray *items)
{
	const uint64_t emitted_until_ns = progress->last_wait_ns;

	FOR_EACH(const struct wait_sample, wait, process->lock_waits.samples) {
		const struct feed_item item = { process, wait->time_ns, .wait = wait };

		if (wait->time_ns > emitted_until_ns)
			g_array_append_val(items, item);
		progress->last_wait_ns = MAX(progress->last_wait_ns, wait->time_ns);
	}
}

/* Losses are known for the trace as a whole. Only the newest interval reports them. */
static void assign_losses(struct event_feed *feed, const struct profile *profile, GArray *items)
{
	const uint64_t *losses = profile->losses;
	const uint64_t total = losses[LOSS_TABLE_FULL] + losses[LOSS_THREAD_UNTRACKED] +
			       losses[LOSS_FREE_UNSEEN] + losses[LOSS_RESULT_UNREAD];
	struct feed_item *newest = NULL;

	if (total == feed->lost_calls)
		return;
	FOR_EACH(struct feed_item, item, items) {
		item->lost_calls = UNMEASURED;
		if (!item->wait)
			newest = item;
	}
	if (newest) {
		newest->lost_calls = total - feed->lost_calls;
		feed->lost_calls = total;
	}
}

void event_feed_advance(struct event_feed *feed, const struct profile *profile,
			const GPtrArray *processes)
{
	g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(struct feed_item));

	for (guint i = 0; i < processes->len; i++) {
		const struct process *process = processes->pdata[i];
		struct progress *progress = progress_of(feed, process);

		collect_intervals(progress, process, items);
		collect_waits(progress, process, items);
	}
	g_array_sort(items, earliest_first);
	assign_losses(feed, profile, items);
	FOR_EACH(const struct feed_item, item, items)
		events_emit(item, profile->start_unix_ns, &feed->sink);
}
