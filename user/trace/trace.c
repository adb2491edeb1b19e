#include "trace/trace.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/job.h"
#include "base/log.h"
#include "target/child_signals.h"
#include "trace/file_release.h"
#include "trace/machine.h"
#include "trace/observer.h"

#define IDLE_TURN_NS (20 * NS_PER_MS)
#define SLOW_TURN_NS (50 * NS_PER_MS)
#define GUARD_PERIOD_NS (20 * NS_PER_MS)
#define SLOW_GUARD_PERIOD_NS (100 * NS_PER_MS)
/* The rest of the allowance is for noticing the excess, and for taking the probes off. */
#define MAX_EXCESS_NS (OVERHEAD_ALLOWANCE_NS / 2)
/* The rates of --inject take some CPU time to fall, which is long for a thread that gets little. */
#define ADAPTING_EXCESS_NS (5 * NS_PER_S)
/* With very many processes, intervals stretch to keep sampling near a hundredth of a core. */
#define IDLE_PER_SAMPLING 100

struct snapshot {
	struct profile *profile;
	struct naming_job *naming;
	void (*done)(struct profile *profile, void *context);
	void *context;
};

struct trace {
	struct trace_settings settings;
	struct started_command *command;
	struct recording *recording;
	struct engine *engine;
	struct observer observer;
	struct file_release release;
	uint64_t start_cpu_ns;
	uint64_t next_sample_ns;
	uint64_t next_guard_ns;
	uint64_t next_naming_ns;
	enum stop_reason stop_reason;
	bool is_searching;	 /* for lost blocks, after the stop_reason has come about */
	bool is_snapshot_wanted; /* while another was under way */
	struct job snapshot_job;
	struct snapshot snapshot;
};

static void trace_free(struct trace *trace)
{
	if (!trace)
		return;
	observer_clear(&trace->observer);
	if (trace->engine)
		trace->engine->operations->free(trace->engine);
	file_release_clear(&trace->release);
	recording_free(trace->recording);
	g_free(trace);
}
DEFINE_AUTO(trace, trace_free)

static struct error *start_engine(struct trace *trace, const struct engine_settings *settings)
{
	const enum engine_choice choice = settings->command ? trace->settings.engine : CHOOSE_BPF;

	if (choice == CHOOSE_PRELOAD)
		return preload_engine_start(settings, &trace->engine);

	struct error *error = bpf_engine_start(settings, &trace->engine);

	if (!error || choice == CHOOSE_BPF || error->errnum != EPERM)
		return error;
	error_free(error);
	log_notice("no permission to use BPF, so tracing with --engine preload");
	return preload_engine_start(settings, &trace->engine);
}

static struct error *start(const struct trace_settings *settings, struct started_command *command,
			   pid_t pid, struct trace **out)
{
	const bool has_stacks = settings->stacks == STACKS_ALL;
	AUTO(trace) *trace = g_new0(struct trace, 1);
	const struct engine_settings engine_settings = {
		.recording = recording_new(has_stacks, has_stacks ? settings->sample_bytes : 0),
		.command = command,
		.pid = pid,
		.follow_children = !settings->no_children,
		.max_memory_bytes = settings->max_memory_bytes ?: machine_free_bytes() / 4,
		.before_exit = observer_before_exit,
		.after_exit = observer_after_exit,
		.context = &trace->observer,
	};

	trace->settings = *settings;
	trace->command = command;
	trace->start_cpu_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
	trace->recording = engine_settings.recording;
	trace->recording->stack_budget.bytes_left =
		engine_settings.max_memory_bytes / STACK_BUDGET_SHARE;
	trace->recording->profile->attached = !command;
	trace->recording->profile->injected = settings->inject;
	trace->recording->profile->totals_estimated = settings->inject;
	observer_init(&trace->observer, trace->recording, !settings->no_leak_check,
		      engine_settings.max_memory_bytes);
	trace->observer.takes_readings = !settings->no_readings;
	machine_allow_all_descriptors();
	if (command)
		child_signals_listen();
	TRY(start_engine(trace, &engine_settings));
	trace->observer.engine = trace->engine;
	*out = g_steal_pointer(&trace);
	return NULL;
}

struct error *trace_run(const struct trace_settings *settings, struct started_command *command,
			struct trace **out)
{
	return start(settings, command, command->pid, out);
}

struct error *trace_attach(const struct trace_settings *settings, pid_t pid, struct trace **out)
{
	return start(settings, NULL, pid, out);
}

static void sample(struct trace *trace, uint64_t now_ns)
{
	const uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	observer_sample(&trace->observer);

	const uint64_t pause_ns =
		(clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns) * IDLE_PER_SAMPLING;
	const bool has_many = trace->recording->images->len > 8;

	trace->next_sample_ns = now_ns + MAX(trace->settings.interval_ns, has_many ? pause_ns : 0);
}

/* The gate's own rates keep its cost and its events few. */
static bool limits_itself(const struct trace *trace)
{
	return trace->settings.inject && !trace->settings.sample_bytes;
}

/* Returns whether a thread has lost too much beyond the limit. */
static bool measure_overhead(struct trace *trace, uint64_t now_ns, double limit_percent)
{
	const struct engine_operations *operations = trace->engine->operations;

	if (trace->command || !operations->overhead)
		return false;

	const struct overhead_reading reading = operations->overhead(
		trace->engine, limit_percent == NO_OVERHEAD_LIMIT ? 1 : limit_percent / 100);
	const bool is_over =
		reading.excess_ns > (limits_itself(trace) ? ADAPTING_EXCESS_NS : MAX_EXCESS_NS);
	/* Rounding up keeps the figure above the limit that it broke. */
	const double percent = is_over ? ceil(100 * reading.recent_share)
				       : round(100.0 * reading.lost_ns / MAX(now_ns, 1));

	trace->recording->profile->overhead_percent = figure_of((uint64_t)MIN(percent, 100));
	return is_over;
}

static void guard_overhead(struct trace *trace, uint64_t now_ns)
{
	const double limit = trace->settings.max_overhead_percent;
	const bool is_urgent = limit != NO_OVERHEAD_LIMIT && !limits_itself(trace);

	trace->next_guard_ns = now_ns + (is_urgent ? GUARD_PERIOD_NS : SLOW_GUARD_PERIOD_NS);
	if (measure_overhead(trace, now_ns, limit))
		trace->stop_reason = STOP_OVERHEAD;
}

static void complete_snapshot(void *context)
{
	const struct snapshot *snapshot = context;

	naming_job_run(snapshot->naming);
	snapshot->done(snapshot->profile, snapshot->context);
}

static void discard(struct profile *profile, G_GNUC_UNUSED void *context)
{
	profile_free(profile);
}

/* Names are remembered, so those found while the command runs do not delay its report. */
static void name_ahead(struct trace *trace, uint64_t now_ns)
{
	if (trace->is_snapshot_wanted || trace->snapshot_job.is_running)
		return;
	trace->next_naming_ns = now_ns + now_ns / 4 + IDLE_TURN_NS;
	trace->snapshot = (struct snapshot){ .profile = profile_new(), .done = discard };
	trace->snapshot.naming =
		stack_table_export(trace->recording->stacks, trace->snapshot.profile);
	job_start(&trace->snapshot_job, complete_snapshot, &trace->snapshot);
}

/* Returns when something is due next. */
static uint64_t do_what_is_due(struct trace *trace)
{
	const uint64_t now_ns = recording_now_ns(trace->recording);
	const uint64_t end_ns = trace->settings.duration_ns && !trace->is_searching
					? trace->settings.duration_ns
					: UINT64_MAX;

	trace->recording->profile->duration_ns = now_ns;
	if (now_ns >= trace->next_guard_ns)
		guard_overhead(trace, now_ns);
	if (trace->stop_reason == STOP_OVERHEAD)
		return now_ns;
	if (now_ns >= trace->next_sample_ns)
		sample(trace, now_ns);
	if (trace->command && now_ns >= trace->next_naming_ns)
		name_ahead(trace, now_ns);
	if (now_ns >= trace->release.due_ns)
		file_release_run(&trace->release, trace->recording, trace->engine);
	if (now_ns >= end_ns)
		trace->stop_reason = STOP_DURATION;
	if (trace->engine->operations->is_done(trace->engine))
		trace->stop_reason = STOP_TARGET_ENDED;
	return MIN(MIN(trace->next_sample_ns, end_ns),
		   MIN(trace->release.due_ns,
		       now_ns + (limits_itself(trace) ? SLOW_TURN_NS : IDLE_TURN_NS)));
}

/* Returns true if the caller has something to attend to. */
static bool wait_until(const struct trace *trace, uint64_t until_ns, int wake_fd)
{
	const uint64_t now_ns = recording_now_ns(trace->recording);
	const uint64_t wait_ns = until_ns - MIN(now_ns, until_ns);
	const struct timespec timeout = { wait_ns / NS_PER_S, wait_ns % NS_PER_S };
	struct pollfd fds[] = { { .fd = wake_fd, .events = POLLIN },
				{ .fd = trace->engine->fd, .events = POLLIN },
				{ .fd = child_signals_fd(), .events = POLLIN } };
	const bool is_interrupted = ppoll(fds, G_N_ELEMENTS(fds), &timeout, NULL) < 0;
	eventfd_t count;
	const bool has_child_news =
		(is_interrupted || fds[2].revents) && !eventfd_read(fds[2].fd, &count);

	return fds[0].revents || (is_interrupted && !has_child_news);
}

static bool goes_on(const struct trace *trace)
{
	return trace->is_searching ? trace->stop_reason != STOP_OVERHEAD &&
					     leak_searches_are_running(trace->observer.searches)
				   : trace->stop_reason == STOP_SNAPSHOT;
}

bool trace_advance(struct trace *trace, uint64_t timeout_ns, int wake_fd)
{
	const uint64_t start_ns = recording_now_ns(trace->recording);
	const uint64_t deadline_ns = start_ns + MIN(timeout_ns, UINT64_MAX - start_ns);

	while (goes_on(trace)) {
		const bool has_more = trace->engine->operations->advance(trace->engine);
		const uint64_t due_ns = do_what_is_due(trace);

		if (!goes_on(trace))
			break;
		if (recording_now_ns(trace->recording) >= deadline_ns ||
		    wait_until(trace, has_more ? 0 : MIN(due_ns, deadline_ns), wake_fd))
			return true;
	}
	return false;
}

const struct profile *trace_peek(const struct trace *trace)
{
	return trace->recording->profile;
}

void trace_synchronize(struct trace *trace)
{
	trace->engine->operations->synchronize(trace->engine);
	trace->recording->profile->duration_ns = recording_now_ns(trace->recording);
}

void trace_forget_ended(struct trace *trace, const struct forgetting *rule)
{
	recording_forget_ended(trace->recording, rule);
}

bool trace_awaits_daemons(const struct trace *trace)
{
	return trace->command && trace->command->has_ended && trace->stop_reason == STOP_SNAPSHOT;
}

static struct profile *take_snapshot(struct trace *trace, struct naming_job **naming)
{
	struct profile *profile = recording_snapshot(trace->recording, naming);

	observer_annotate(&trace->observer, profile);
	profile->tracer_cpu_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) - trace->start_cpu_ns;
	return profile;
}

bool trace_snapshot(struct trace *trace, void (*done)(struct profile *profile, void *context),
		    void *context)
{
	trace->is_snapshot_wanted = trace->snapshot_job.is_running;
	if (trace->is_snapshot_wanted)
		return false;
	trace_synchronize(trace);
	trace->snapshot = (struct snapshot){ .done = done, .context = context };
	trace->snapshot.profile = take_snapshot(trace, &trace->snapshot.naming);
	job_start(&trace->snapshot_job, complete_snapshot, &trace->snapshot);
	return true;
}

void trace_start_leak_search(struct trace *trace)
{
	trace->is_searching = true;
	if (!trace->observer.searches_leaks || trace->stop_reason == STOP_OVERHEAD)
		return;
	trace->engine->operations->catch_up(trace->engine);
	leak_searches_start_running(trace->observer.searches);
}

static void name_frames(void *naming)
{
	naming_job_run(naming);
}

struct profile *trace_finish(struct trace *trace)
{
	struct profile *live = trace->recording->profile;
	struct naming_job *naming;

	/* Taking probes off is slow, and nothing is counted meanwhile. */
	live->duration_ns = recording_now_ns(trace->recording);
	live->stop_reason =
		trace->stop_reason == STOP_SNAPSHOT ? STOP_INTERRUPTED : trace->stop_reason;
	if (trace->stop_reason != STOP_OVERHEAD)
		measure_overhead(trace, live->duration_ns, NO_OVERHEAD_LIMIT);
	trace->engine->operations->stop(trace->engine);
	leak_searches_limit(trace->observer.searches, true);
	for (guint i = 0; i < live->processes->len; i++)
		live->duration_ns =
			MAX(live->duration_ns,
			    ((const struct process *)live->processes->pdata[i])->end_ns);
	trace->engine->operations->synchronize(trace->engine);
	observer_finish(&trace->observer);
	job_wait_showing(&trace->snapshot_job, NAMING_PROGRESS);

	struct profile *profile = take_snapshot(trace, &naming);

	job_start(&trace->snapshot_job, name_frames, naming);
	job_wait_showing(&trace->snapshot_job, NAMING_PROGRESS);
	trace_free(trace);
	return profile;
}
