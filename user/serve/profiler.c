#include "serve/profiler.h"

#include <malloc.h>

#include "base/clock.h"
#include "base/job.h"
#include "base/log.h"
#include "report/findings/findings.h"
#include "serve/access.h"
#include "serve/continuous.h"
#include "serve/reply.h"
#include "serve/running_sums.h"
#include "target/process.h"

#define TURN_NS (50 * NS_PER_MS)
/* A request waits this long for a target's pause between traces; client timeouts allow that. */
#define MAX_WAIT_NS (5 * NS_PER_S)
#define DEFAULT_DURATION_NS (10 * NS_PER_S)
/* Alloy gives up after 10 s, which must also cover attaching and naming. */
#define SCRAPE_DURATION_NS (5 * NS_PER_S)
#define SCRAPE_MAX_WAIT_NS NS_PER_S

struct profiler {
	const GPtrArray *targets;
	const struct trace_settings *settings;
	struct job job;
	struct profile_request order;
	atomic_bool is_cancelled;
};

static struct error *check_traced(const struct profile *profile)
{
	const char *reason = "it ended first";

	for (guint i = 0; i < profile->processes->len && reason; i++)
		reason = ((struct process *)profile->processes->pdata[i])->untraced_reason;
	return reason ? error_new("the target was not traced: %s", reason) : NULL;
}

/* Nobody is traced for a client that has left. */
static bool is_wanted(struct profiler *profiler)
{
	if (profile_request_is_abandoned(&profiler->order))
		profiler->is_cancelled = true;
	return !profiler->is_cancelled;
}

static struct error *check_tree(const struct profiler *profiler, pid_t root, uid_t owner)
{
	if (owner == ANY_OWNER || profiler->settings->no_children)
		return access_check_process(root, owner);
	TRY(access_check_process(root, owner));

	g_autoptr(GArray) tree = process_tree(root);

	FOR_EACH(const pid_t, pid, tree)
		TRY(access_check_process(*pid, owner));
	return NULL;
}

/* While it is traced, a user's process may start one of another user, as sudo does. */
static struct error *check_newcomers(struct trace *trace, uid_t owner)
{
	if (owner == ANY_OWNER)
		return NULL;

	const GPtrArray *processes = trace_peek(trace)->processes;

	for (guint i = 0; i < processes->len; i++) {
		const struct process *process = processes->pdata[i];

		if (process->ending == ENDING_RUNNING)
			TRY(access_check_process(process->pid, owner));
	}
	return NULL;
}

static struct error *forbid(struct profile_request *order, struct error *refusal)
{
	order->is_forbidden = refusal;
	return refusal;
}

static struct error *make_profile(struct profiler *profiler, struct profile_request *order)
{
	struct trace_settings settings = *profiler->settings;
	struct error *refusal = NULL;
	struct trace *trace;
	pid_t pid;

	while (is_wanted(profiler) && clock_now_ns() < order->start_ns)
		g_usleep(TURN_NS / NS_PER_US);
	if (profiler->is_cancelled)
		return error_new("the request was given up before its trace began");
	settings.duration_ns = order->duration_ns;
	TRY(watched_find(order->target, &pid));
	TRY(forbid(order, check_tree(profiler, pid, order->owner)));
	TRY(trace_attach(&settings, pid, &trace));
	for (bool goes_on = true; goes_on && !refusal && is_wanted(profiler);) {
		goes_on = trace_advance(trace, TURN_NS, -1);
		refusal = check_newcomers(trace, order->owner);
	}
	order->profile = trace_finish(trace);
	TRY(forbid(order, refusal));
	TRY(check_traced(order->profile));
	/* A cancelled trace is too short to be scaled up to the time since the last request. */
	order->is_cumulative &= !profiler->is_cancelled;
	if (order->is_cumulative)
		running_sums_extend(order->profile, order->target->sums);
	profile_request_encode(order, order->profile);
	return NULL;
}

static void work(void *context)
{
	struct profiler *profiler = context;

	profiler->order.error = make_profile(profiler, &profiler->order);
}

/* Short traces, one after another, must not add up to more overhead than the limit allows. */
static uint64_t rest_after(const struct profile *profile, uint64_t overhead_ns,
			   double limit_percent)
{
	const double limit = limit_percent / 100;
	const double excess_ns = profile->stop_reason == STOP_OVERHEAD
					 ? OVERHEAD_ALLOWANCE_NS
					 : overhead_ns - limit * profile->duration_ns;

	if (limit_percent == NO_OVERHEAD_LIMIT || excess_ns <= 0)
		return 0;
	return MIN(excess_ns, OVERHEAD_ALLOWANCE_NS) / limit;
}

static void count_trace(const struct profiler *profiler, const struct profile_request *order)
{
	struct trace_counts *counts = &order->target->counts;
	const uint64_t overhead_before_ns = counts->overhead_ns;
	g_autofree char *overhead_stop = describe_overhead_stop(order->profile);

	if (overhead_stop)
		log_notice("%s", overhead_stop);
	trace_counts_add(counts, order->profile);
	order->target->rests_until_ns =
		clock_now_ns() + rest_after(order->profile,
					    counts->overhead_ns - overhead_before_ns,
					    profiler->settings->max_overhead_percent);
}

static void on_done(void *context)
{
	struct profiler *profiler = context;
	struct profile_request *order = &profiler->order;

	if (!order->error)
		count_trace(profiler, order);
	else if (!order->is_forbidden)
		order->target->counts.failed += !profiler->is_cancelled;
	if (!order->error && order->is_cumulative) {
		profile_free(order->target->sums);
		order->target->sums = g_steal_pointer(&order->profile);
	}
	profile_request_answer(order);
	/* A trace's tables are large, and the next may be hours away. */
	malloc_trim(0);
}

static void start(struct profiler *profiler, struct profile_request order)
{
	order.start_ns = MAX(clock_now_ns(), order.target->rests_until_ns);
	order.duration_ns = order.duration_ns
				    ?: order.is_cumulative ? SCRAPE_DURATION_NS
							   : DEFAULT_DURATION_NS;
	profiler->order = order;
	profiler->is_cancelled = false;
	job_start(&profiler->job, work, profiler);
}

/* Checked before the job starts, so that a refused client cannot delay other clients. */
static struct error *check_target(const struct profile_request *order)
{
	pid_t pid;

	if (order->owner == ANY_OWNER)
		return NULL;
	TRY(watched_find(order->target, &pid));
	return access_check_process(pid, order->owner);
}

void profiler_handle(struct profiler *profiler, struct evhttp_request *request, uid_t owner)
{
	struct profile_request order = { .request = request, .owner = owner };
	struct error *error = profile_request_read(&order, profiler->targets);
	struct error *refusal = error ? NULL : check_target(&order);
	const uint64_t max_wait_ns = order.is_cumulative ? SCRAPE_MAX_WAIT_NS : MAX_WAIT_NS;

	if (error)
		reply_error(request, HTTP_BADREQUEST, error);
	else if (refusal)
		reply_error(request, HTTP_FORBIDDEN, refusal);
	else if (order.target->continuous)
		continuous_handle(order.target->continuous, &order);
	else if (profiler->job.is_pending)
		reply_retry_at(request, profiler->order.start_ns + profiler->order.duration_ns,
			       "another trace is under way");
	else if (order.target->rests_until_ns > clock_now_ns() + max_wait_ns)
		reply_retry_at(request, order.target->rests_until_ns,
			       "the last trace took the target over the overhead limit");
	else
		start(profiler, order);
}

struct profiler *profiler_new(const GPtrArray *targets, const struct trace_settings *settings,
			      int end_fd)
{
	struct profiler *profiler = g_new0(struct profiler, 1);

	profiler->targets = targets;
	profiler->settings = settings;
	profiler->job = (struct job){ .on_end = on_done, .end_fd = end_fd };
	return profiler;
}

struct error *profiler_start(struct profiler *profiler)
{
	for (guint i = 0; profiler->settings->inject && i < profiler->targets->len; i++) {
		struct watched *target = profiler->targets->pdata[i];

		TRY(continuous_start(target, profiler->settings, profiler->job.end_fd,
				     &target->continuous));
	}
	return NULL;
}

void profiler_collect(struct profiler *profiler)
{
	for (guint i = 0; i < profiler->targets->len; i++)
		continuous_collect(((struct watched *)profiler->targets->pdata[i])->continuous);
	if (!profiler->job.is_running)
		job_wait(&profiler->job);
}

void profiler_free(struct profiler *profiler)
{
	if (!profiler)
		return;
	profiler->is_cancelled = true;
	job_wait(&profiler->job);
	for (guint i = 0; i < profiler->targets->len; i++)
		g_clear_pointer(&((struct watched *)profiler->targets->pdata[i])->continuous,
				continuous_free);
	g_free(profiler);
}
