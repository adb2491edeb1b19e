#include "trace/memory_sampler.h"

#include <semaphore.h>

#include "base/address_limit.h"
#include "base/clock.h"
#include "base/job.h"
#include "base/units.h"
#include "memory/reading.h"
#include "target/child_signals.h"
#include "trace/known_heap.h"

/* Periodic readings may use one nanosecond of CPU time in this many. */
#define NS_PER_EARNED_NS 67
/* The same where calls are sampled in the target, which is meant to be hardly slowed at all. */
#define LIGHT_NS_PER_EARNED_NS 200
/* What a reading costs at the least: a little, and the kernel's walk of the page tables. */
#define BASE_COST_NS (1 * NS_PER_MS)
#define COST_NS_PER_GIB (20 * NS_PER_MS)
/* A new process of this age gets its first reading whether or not the time has accrued. */
#define BASELINE_AGE_NS NS_PER_S
#define MAX_SAVINGS_NS (100 * NS_PER_MS)
/* The process is held at its exit for as long as its last reading takes. */
#define LAST_READING_BUDGET_NS (20 * NS_PER_S)
#define MIN_LIGHT_BUDGET_NS (20 * NS_PER_MS)
/* Other processes wait for the trace's own thread, so a longer last reading is made beside it. */
#define MAX_PROMPT_READING_NS (20 * NS_PER_MS)
#define MAX_PROMPT_RSS_BYTES (64 * MIB)
#define MAX_PROMPT_SEARCH_RSS_BYTES (16 * MIB)
/* Each slow reading takes memory of its own. */
#define MAX_SLOW_READINGS 4
#define QUEUE_POLL_US 2000
/* Blocks are copied on the trace's own thread, which must not fall behind. */
#define MAX_BLOCKS_IN_PASSING 200000

/* One reading. While the job runs, only `cancelled` and `image` may be touched. */
struct task {
	struct image *image; /* NULL once the image has ended */
	uint64_t start_ns;   /* in the trace */
	struct memory_request request;
	struct known_heap heap;
	struct leak_search *search; /* to follow a last reading, or NULL */
	atomic_bool cancelled;
	bool succeeded;
	bool is_read; /* only the search is left */
	struct memory_reading reading;
	GHashTable *pins; /* of a last reading */
	uint64_t cost_ns;
};

/* The last reading of an image that is being held for it. */
struct slow_reading {
	struct job job;
	struct task *task;
	sem_t *vacancies;
};

struct memory_sampler {
	struct footprint_history *history;
	struct job job;
	struct task *task;
	guint turn;	    /* the position of the next image */
	int64_t savings_ns; /* CPU time that has accrued and is unspent */
	uint64_t earned_until_ns;
	GHashTable *costs_ns; /* struct image * -> what its next reading is expected to cost */
	/* struct process * that had a last reading -> its pinned bytes by site's index, or NULL */
	GHashTable *last_readings;
	GHashTable *slow_readings; /* struct image * -> struct slow_reading */
	sem_t vacancies;
	uint64_t room_bytes;
};

static void free_pins(void *pins)
{
	if (pins)
		g_hash_table_unref(pins);
}

static void task_free(struct task *task)
{
	if (!task)
		return;
	known_heap_clear(&task->heap);
	free_pins(task->pins);
	memory_reading_clear(&task->reading);
	g_free(task);
}

static void slow_reading_free(void *pointer)
{
	struct slow_reading *slow = pointer;

	slow->task->cancelled = true;
	job_wait(&slow->job);
	task_free(slow->task);
	g_free(slow);
}

struct memory_sampler *memory_sampler_new(struct footprint_history *history, uint64_t room_bytes)
{
	struct memory_sampler *sampler = g_new0(struct memory_sampler, 1);

	sampler->history = history;
	sampler->room_bytes = room_bytes;
	sampler->costs_ns = g_hash_table_new(NULL, NULL);
	sampler->last_readings = g_hash_table_new_full(NULL, NULL, NULL, free_pins);
	sampler->slow_readings = g_hash_table_new_full(NULL, NULL, NULL, slow_reading_free);
	sem_init(&sampler->vacancies, 0, MAX_SLOW_READINGS);
	return sampler;
}

void memory_sampler_free(struct memory_sampler *sampler)
{
	if (!sampler)
		return;
	if (sampler->task)
		sampler->task->cancelled = true;
	job_wait(&sampler->job);
	task_free(sampler->task);
	g_hash_table_unref(sampler->slow_readings);
	g_hash_table_unref(sampler->costs_ns);
	g_hash_table_unref(sampler->last_readings);
	g_free(sampler);
}

static struct task *task_new(const struct memory_sampler *sampler,
			     const struct recording *recording, struct image *image,
			     bool with_blocks)
{
	const struct profile *profile = recording->profile;
	const struct process *process = image->process;
	struct task *task = g_new0(struct task, 1);

	task->image = image;
	task->start_ns = recording_now_ns(recording);
	task->request = (struct memory_request){ .pid = process->pid,
						 .allocator = process->allocator,
						 .cancelled = &task->cancelled };
	known_heap_copy(recording, image, with_blocks && !profile_is_estimated(profile),
			&task->heap, &task->request);
	task->request.max_own_bytes = own_anonymous_bytes() + sampler->room_bytes;
	return task;
}

static void store_reading(struct memory_sampler *sampler, const struct task *task)
{
	struct process *process = task->image->process;
	struct memory_reading *memory = &process->memory;
	const uint64_t earlier_peak = figure_or_zero(memory->peak_rss_bytes);

	footprint_history_add_reading(sampler->history, process, task->start_ns, &task->reading);
	memory_reading_assign(memory, &task->reading);
	figure_raise(&memory->peak_rss_bytes, earlier_peak);
}

static void take_reported_mallinfo(struct image *image)
{
	if (!is_measured(image->reported_mallinfo.arena))
		return;
	image->process->memory.mallinfo = image->reported_mallinfo;
	image->process->memory.mallinfo_from_program = true;
}

/* Puts the process's reading into the last sample of its timeline that is no later than time_ns. */
static void add_to_timeline(const struct process *process, uint64_t time_ns)
{
	for (guint i = process->timeline->len; i--;) {
		struct timeline_sample *sample =
			&g_array_index(process->timeline, struct timeline_sample, i);

		if (sample->time_ns > time_ns)
			continue;
		sample->rss_bytes = process->memory.rss_bytes;
		sample->mallinfo = process->memory.mallinfo;
		sample->ledger = process->memory.ledger;
		sample->shared_file_bytes = process->memory.shared_file_bytes;
		return;
	}
}

static void perform(void *context)
{
	struct task *task = context;
	const uint64_t start_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	task->succeeded = !failed(memory_read(&task->request, &task->reading, NULL));
	task->cost_ns += clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
}

static void collect_baseline(struct memory_sampler *sampler, const struct task *task)
{
	if (task->image && task->succeeded)
		footprint_history_add_reading(sampler->history, task->image->process,
					      task->start_ns, &task->reading);
}

static void collect(struct memory_sampler *sampler, const struct task *task)
{
	const bool ran_out = task->succeeded && task->reading.heap_obstacle == HEAP_OBSTACLE_TIME;

	sampler->savings_ns -= task->cost_ns;
	if (!task->image)
		return;
	g_hash_table_insert(sampler->costs_ns, task->image,
			    GSIZE_TO_POINTER(ran_out ? 4 * task->cost_ns : task->cost_ns * 5 / 4));
	if (!task->succeeded || ran_out)
		return;
	store_reading(sampler, task);
	task->image->process->memory.time_ns = figure_of(task->start_ns);
	take_reported_mallinfo(task->image);
	add_to_timeline(task->image->process, task->start_ns);
}

static int64_t expected_cost_ns(const struct memory_sampler *sampler, const struct image *image)
{
	const GArray *timeline = image->process->timeline;
	const struct figure rss_bytes =
		timeline->len ? g_array_index(timeline, struct timeline_sample, timeline->len - 1)
					.rss_bytes
			      : NOT_MEASURED;
	const uint64_t least_ns =
		BASE_COST_NS + (figure_or_zero(rss_bytes) / (GIB / COST_NS_PER_GIB));

	return MAX(least_ns, GPOINTER_TO_SIZE(g_hash_table_lookup(sampler->costs_ns, image)));
}

/* A reading starts only once its CPU time has accrued, so a short trace keeps to the share too. */
static void start_if_paid_for(struct memory_sampler *sampler, struct recording *recording)
{
	struct image *image = recording->images->pdata[sampler->turn % recording->images->len];
	const struct process *process = image->process;
	const int64_t cost_ns = expected_cost_ns(sampler, image);

	sampler->savings_ns = MIN(sampler->savings_ns, cost_ns + (int64_t)MAX_SAVINGS_NS);
	if (sampler->savings_ns < cost_ns)
		return;
	sampler->turn++;
	if (process->ending != ENDING_RUNNING ||
	    g_hash_table_contains(sampler->slow_readings, image) ||
	    g_hash_table_contains(sampler->last_readings, process))
		return;

	const uint64_t start_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
	const bool needs_blocks =
		process->allocator != ALLOCATOR_GLIBC && !recording->profile->attached;

	sampler->task =
		task_new(sampler, recording, image,
			 needs_blocks && process->totals.live_blocks <= MAX_BLOCKS_IN_PASSING);
	sampler->task->request.budget_ns = sampler->savings_ns;
	sampler->task->request.skips_many_descriptors = true;
	sampler->task->cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
	job_start(&sampler->job, perform, sampler->task);
}

/* Without stacks, net growth is the difference between two readings, so later ones pay for this. */
static bool baseline_needs_heap(const struct memory_sampler *sampler, const struct profile *profile,
				const struct process *process)
{
	return process->origin == ORIGIN_ATTACH && !profile->has_stacks &&
	       !profile->totals_estimated && sampler->savings_ns > -(int64_t)MAX_SAVINGS_NS;
}

/*
 * A large process may wait long for its turn, and its last reading needs an early one to be
 * compared with. Without the heap, that one is cheap. Returns whether one was started.
 */
static bool start_baseline(struct memory_sampler *sampler, const struct recording *recording)
{
	const uint64_t now_ns = recording_now_ns(recording);

	for (guint i = 0; i < recording->images->len; i++) {
		struct image *image = recording->images->pdata[i];
		const struct process *process = image->process;

		if (process->ending != ENDING_RUNNING ||
		    (process->origin != ORIGIN_ATTACH &&
		     now_ns < process->start_ns + BASELINE_AGE_NS) ||
		    g_hash_table_contains(sampler->costs_ns, image))
			continue;
		g_hash_table_insert(sampler->costs_ns, image, NULL);
		sampler->task = task_new(sampler, recording, image, false);
		sampler->task->request.skips_heap =
			!baseline_needs_heap(sampler, recording->profile, process);
		sampler->task->request.budget_ns = LAST_READING_BUDGET_NS;
		job_start(&sampler->job, perform, sampler->task);
		return true;
	}
	return false;
}

void memory_sampler_poll(struct memory_sampler *sampler, struct recording *recording)
{
	const uint64_t now_ns = recording_now_ns(recording);

	sampler->savings_ns +=
		(now_ns - sampler->earned_until_ns) /
		(recording->profile->totals_estimated ? LIGHT_NS_PER_EARNED_NS : NS_PER_EARNED_NS);
	sampler->earned_until_ns = now_ns;
	if (sampler->job.is_running)
		return;
	if (sampler->task)
		(sampler->task->request.skips_heap ? collect_baseline : collect)(sampler,
										 sampler->task);
	g_clear_pointer(&sampler->task, task_free);
	if (recording->images->len && !start_baseline(sampler, recording))
		start_if_paid_for(sampler, recording);
}

static void cancel_task_of(struct memory_sampler *sampler, const struct image *image)
{
	if (sampler->task && sampler->task->image == image) {
		sampler->task->cancelled = true;
		sampler->task->image = NULL;
	}
}

static uint64_t last_budget_ns(const struct profile *profile, const struct task *task)
{
	const uint64_t age_ns = task->start_ns - task->image->process->start_ns;

	/* When the trace ends first, nobody is waiting for the reading but the user. */
	if (!profile->totals_estimated || profile->stop_reason == STOP_INTERRUPTED ||
	    profile->stop_reason == STOP_DURATION)
		return LAST_READING_BUDGET_NS;
	return CLAMP(age_ns / LIGHT_NS_PER_EARNED_NS, MIN_LIGHT_BUDGET_NS, LAST_READING_BUDGET_NS);
}

static void perform_last(struct task *task)
{
	g_clear_pointer(&task->pins, free_pins);
	task->succeeded = !failed(memory_read(&task->request, &task->reading, &task->pins));
}

static void collect_last(struct memory_sampler *sampler, struct task *task)
{
	if (task->succeeded) {
		store_reading(sampler, task);
		g_hash_table_insert(sampler->last_readings, task->image->process,
				    g_steal_pointer(&task->pins));
	}
	take_reported_mallinfo(task->image);
}

static void perform_slow(void *context)
{
	const struct slow_reading *slow = context;
	bool has_turn = false;

	while (!slow->task->cancelled && !(has_turn = !sem_trywait(slow->vacancies)))
		g_usleep(QUEUE_POLL_US);
	if (has_turn) {
		if (!slow->task->is_read)
			perform_last(slow->task);
		if (slow->task->search)
			leak_search_perform(slow->task->search, 0);
		sem_post(slow->vacancies);
	}
	slow->task->image->is_being_read = false;
	child_signals_pass_on(); /* wakes the loop, which lets the process go */
}

/* Cancels the reading if it is still under way. */
static void end_slow_reading(struct memory_sampler *sampler, const struct image *image)
{
	struct slow_reading *slow = g_hash_table_lookup(sampler->slow_readings, image);

	if (!slow)
		return;
	slow->task->cancelled = true;
	if (slow->task->search)
		leak_search_limit(slow->task->search, true);
	job_wait(&slow->job);
	collect_last(sampler, slow->task);
	g_hash_table_remove(sampler->slow_readings, image);
}

static struct task *last_task_new(struct memory_sampler *sampler, const struct recording *recording,
				  struct image *image)
{
	struct task *task = task_new(sampler, recording, image, true);

	cancel_task_of(sampler, image);
	end_slow_reading(sampler, image);
	task->request.budget_ns = last_budget_ns(recording->profile, task);
	return task;
}

void memory_sampler_read_now(struct memory_sampler *sampler, const struct recording *recording,
			     struct image *image)
{
	struct task *task = last_task_new(sampler, recording, image);

	perform_last(task);
	collect_last(sampler, task);
	if (task->succeeded)
		add_to_timeline(image->process, UINT64_MAX);
	task_free(task);
}

/* Returns false if the reading needs more time, and its budget allows that. */
static bool perform_promptly(struct task *task, struct figure rss_bytes)
{
	const uint64_t budget_ns = task->request.budget_ns;

	if (figure_or_zero(rss_bytes) > MAX_PROMPT_RSS_BYTES)
		return false;
	task->request.budget_ns = MIN(budget_ns, MAX_PROMPT_READING_NS);
	perform_last(task);
	task->request.budget_ns = budget_ns;
	return !task->succeeded ||
	       (task->reading.heap_obstacle != HEAP_OBSTACLE_TIME &&
		is_measured(task->reading.descriptor_bytes)) ||
	       budget_ns <= MAX_PROMPT_READING_NS;
}

void memory_sampler_read_held(struct memory_sampler *sampler, const struct recording *recording,
			      struct image *image, struct figure rss_bytes,
			      struct leak_search *search)
{
	struct task *task = last_task_new(sampler, recording, image);

	task->search = search;
	task->is_read = perform_promptly(task, rss_bytes);
	if (task->is_read &&
	    (!search || (figure_or_zero(rss_bytes) <= MAX_PROMPT_SEARCH_RSS_BYTES &&
			 leak_search_perform(search, MAX_PROMPT_READING_NS)))) {
		collect_last(sampler, task);
		task_free(task);
		return;
	}

	struct slow_reading *slow = g_new(struct slow_reading, 1);

	*slow = (struct slow_reading){ .task = task, .vacancies = &sampler->vacancies };
	g_hash_table_insert(sampler->slow_readings, image, slow);
	image->is_being_read = true;
	job_start(&slow->job, perform_slow, slow);
}

void memory_sampler_forget(struct memory_sampler *sampler, struct image *image)
{
	cancel_task_of(sampler, image);
	end_slow_reading(sampler, image);
	take_reported_mallinfo(image);
	g_hash_table_remove(sampler->costs_ns, image);
	footprint_history_forget(sampler->history, image->process);
}

void memory_sampler_apply_pins(const struct memory_sampler *sampler,
			       const struct recording *recording, struct profile *snapshot)
{
	for (guint i = 0; i < snapshot->processes->len; i++) {
		struct process *process = snapshot->processes->pdata[i];
		void *pins;

		if (!g_hash_table_lookup_extended(sampler->last_readings,
						  recording->profile->processes->pdata[i], NULL,
						  &pins)) {
			/* If the process has ended, the reading is of some earlier moment. */
			process->memory.exact &= process->ending == ENDING_RUNNING;
			continue;
		}
		process->memory.time_ns = figure_of(process->end_ns);
		add_to_timeline(process, UINT64_MAX);
		for (guint j = 0; pins && j < process->sites->len; j++)
			g_array_index(process->sites, struct site, j).pinned_bytes = figure_of(
				GPOINTER_TO_SIZE(g_hash_table_lookup(pins, GUINT_TO_POINTER(j))));
	}
}
