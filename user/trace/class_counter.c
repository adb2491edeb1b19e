#include "trace/class_counter.h"

#include "base/address_limit.h"
#include "base/clock.h"
#include "base/job.h"
#include "heap/growth/readings.h"
#include "memory/size_classes.h"

/* Counts take a hundredth of a core, and a little more until there are enough for a shape. */
#define IDLE_PER_COUNTING 100
#define EARLY_IDLE_PER_COUNTING 30
#define MIN_PAUSE_NS (250 * NS_PER_MS)

/* While the job runs, only `cancelled` and `image` may be touched. */
struct class_counter {
	struct job job;
	struct image *image; /* NULL once it has ended, or its count was handed over */
	struct memory_request request;
	atomic_bool cancelled;
	struct class_counts *counts;
	uint64_t middle_ns; /* of the count; like due_ns, on the monotonic clock */
	uint64_t due_ns;
	guint turn;
	uint64_t counted;
	uint64_t room_bytes;
};

struct class_counter *class_counter_new(uint64_t room_bytes)
{
	struct class_counter *counter = g_new0(struct class_counter, 1);

	counter->room_bytes = room_bytes;
	return counter;
}

void class_counter_free(struct class_counter *counter)
{
	if (!counter)
		return;
	counter->cancelled = true;
	job_wait(&counter->job);
	g_free(counter->counts);
	g_free(counter);
}

static bool needs_counts(const struct recording *recording, const struct process *process)
{
	return recording->profile->has_stacks && process->origin != ORIGIN_EXEC &&
	       process->ending == ENDING_RUNNING && !process->untraced_reason &&
	       !is_measured(process->unmatched_bytes) &&
	       recording_now_ns(recording) >= process->start_ns + MIN_PAUSE_NS;
}

static void count(void *context)
{
	struct class_counter *counter = context;
	const uint64_t start_ns = clock_now_ns();
	const uint64_t start_cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	counter->counts = memory_count_classes(&counter->request);

	const uint64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - start_cpu_ns;
	const uint64_t idle = ++counter->counted < MIN_READINGS_FOR_SHAPE ? EARLY_IDLE_PER_COUNTING
									  : IDLE_PER_COUNTING;

	counter->middle_ns = (start_ns + clock_now_ns()) / 2;
	counter->due_ns = start_ns + MAX(MIN_PAUSE_NS, idle * cost_ns);
}

static void start_count(struct class_counter *counter, struct image *image)
{
	counter->image = image;
	counter->cancelled = false;
	counter->request = (struct memory_request){ .pid = image->process->pid,
						    .allocator = image->process->allocator,
						    .max_own_bytes = own_anonymous_bytes() +
								     counter->room_bytes,
						    .cancelled = &counter->cancelled };
	job_start(&counter->job, count, counter);
}

static void collect(struct class_counter *counter, const struct recording *recording)
{
	job_wait(&counter->job);
	if (counter->image && counter->counts)
		site_table_add_counts(counter->image->sites, counter->counts,
				      counter->middle_ns - recording->start_ns);
	counter->image = NULL;
	g_clear_pointer(&counter->counts, g_free);
}

void class_counter_poll(struct class_counter *counter, const struct recording *recording)
{
	const GPtrArray *images = recording->images;

	if (counter->job.is_running)
		return;
	collect(counter, recording);
	if (clock_now_ns() < counter->due_ns)
		return;
	for (guint i = 0; i < images->len && !counter->image; i++) {
		struct image *image = images->pdata[counter->turn++ % images->len];

		if (needs_counts(recording, image->process))
			start_count(counter, image);
	}
}

void class_counter_forget(struct class_counter *counter, const struct image *image)
{
	if (counter->image == image) {
		counter->cancelled = true;
		counter->image = NULL;
	}
}

void class_counter_finish(struct class_counter *counter, const struct recording *recording)
{
	collect(counter, recording);
	for (guint i = 0; i < recording->images->len; i++) {
		struct image *image = recording->images->pdata[i];

		if (needs_counts(recording, image->process) &&
		    site_table_has_counts(image->sites)) {
			start_count(counter, image);
			collect(counter, recording);
		}
	}
}
