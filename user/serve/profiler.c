#include "serve/profiler.h"

#include <event2/bufferevent.h>
#include <event2/keyvalq_struct.h>
#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/job.h"
#include "base/log.h"
#include "base/units.h"
#include "report/export/formats.h"
#include "report/findings/findings.h"
#include "serve/access.h"
#include "serve/reply.h"
#include "serve/running_sums.h"
#include "serve/watched.h"
#include "target/process.h"

#define WINDOW_PATH "/debug/pprof/heap"
/* Where Parca and Alloy look, unless they are told otherwise. */
#define SCRAPE_PATH "/debug/pprof/allocs"
#define DEFAULT_DURATION_NS (10 * NS_PER_S)
#define MAX_DURATION_NS (300 * NS_PER_S)
#define TURN_NS (50 * NS_PER_MS)
/* A request waits this long for a target's pause between traces; client timeouts allow that. */
#define MAX_WAIT_NS (5 * NS_PER_S)
/* Alloy gives up after 10 s, which must also cover attaching and naming. */
#define SCRAPE_DURATION_NS (5 * NS_PER_S)
#define SCRAPE_MAX_WAIT_NS NS_PER_S

/* The job owns the fields from `error` on until it ends. */
struct profile_request {
	struct evhttp_request *request;
	int socket; /* the request's */
	struct watched *target;
	uint64_t start_ns; /* on the monotonic clock */
	uint64_t duration_ns;
	uid_t owner; /* whose processes the client may trace */
	bool is_cumulative;

	struct error *error;
	bool is_forbidden;
	struct profile *profile;
	char *pprof;
	size_t pprof_size;
};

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
	struct pollfd hangup = { .fd = profiler->order.socket, .events = POLLRDHUP };

	if (poll(&hangup, 1, 0) > 0)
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
	AUTO(view) *view = NULL;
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
	TRY(view_new(order->profile, NULL, &view));

	AUTO_FCLOSE FILE *stream = open_memstream(&order->pprof, &order->pprof_size);

	(order->is_cumulative ? pprof_write_cumulative : pprof_write)(view, stream);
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

	if (order->is_forbidden) {
		reply_error(order->request, HTTP_FORBIDDEN, order->error);
	} else if (order->error) {
		order->target->counts.failed += !profiler->is_cancelled;
		reply_error(order->request, HTTP_SERVUNAVAIL, order->error);
	} else {
		count_trace(profiler, order);
		reply_with(order->request, HTTP_OK, "application/octet-stream", order->pprof,
			   order->pprof_size);
		if (order->is_cumulative) {
			profile_free(order->target->sums);
			order->target->sums = g_steal_pointer(&order->profile);
		}
	}
	profile_free(order->profile);
	free(order->pprof);
	/* A trace's tables are large, and the next may be hours away. */
	malloc_trim(0);
}

static struct error *read_duration(const char *text, uint64_t *duration_ns)
{
	if (text)
		TRY(error_prefix(parse_duration(text, duration_ns), "seconds"));
	if (!*duration_ns || *duration_ns > MAX_DURATION_NS)
		return error_new("seconds must be above 0 and at most %" PRIu64,
				 MAX_DURATION_NS / NS_PER_S);
	return NULL;
}

static struct error *choose_target(const GPtrArray *targets, const char *name, struct watched **out)
{
	g_autoptr(GString) names = g_string_new(NULL);

	if (!name && targets->len == 1)
		return NULL;
	for (guint i = 0; i < targets->len; i++) {
		*out = targets->pdata[i];
		if (!g_strcmp0(name, (*out)->name))
			return NULL;
		g_string_append_printf(names, "%s%s", i ? ", " : "", (*out)->name);
	}
	return error_new("target must be one of: %s", names->str);
}

/* As for Go, `seconds` asks for a window. But Alloy and its forerunner subtract every answer. */
static bool wants_sums(struct evhttp_request *request, bool has_seconds)
{
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
	const char *client =
		evhttp_find_header(evhttp_request_get_input_headers(request), "User-Agent") ?: "";

	return (g_str_equal(path, SCRAPE_PATH) && !has_seconds) ||
	       g_str_has_prefix(client, "Alloy") || g_str_has_prefix(client, "GrafanaAgent");
}

static struct error *read_order(const struct profiler *profiler, struct profile_request *order)
{
	const char *text = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(order->request));
	struct evkeyvalq query;

	if (evhttp_parse_query_str(text, &query))
		return error_new("the query is not of the form seconds=N&target=NAME");

	const char *seconds = evhttp_find_header(&query, "seconds");

	order->is_cumulative = wants_sums(order->request, seconds);
	order->duration_ns = order->is_cumulative ? SCRAPE_DURATION_NS : DEFAULT_DURATION_NS;

	struct error *error =
		read_duration(seconds, &order->duration_ns)
			?: choose_target(profiler->targets, evhttp_find_header(&query, "target"),
					 &order->target);

	evhttp_clear_headers(&query);
	return error;
}

static void refuse_until(struct evhttp_request *request, uint64_t free_ns, const char *reason)
{
	const uint64_t now_ns = clock_now_ns();
	g_autofree char *seconds =
		g_strdup_printf("%" PRIu64, (free_ns - MIN(now_ns, free_ns)) / NS_PER_S + 1);

	evhttp_add_header(evhttp_request_get_output_headers(request), "Retry-After", seconds);
	reply_error(request, HTTP_TOO_MANY_REQUESTS,
		    error_hint(error_new("%s", reason), "ask again in %s s", seconds));
}

static void start(struct profiler *profiler, struct profile_request order)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(order.request);

	order.socket = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
	order.start_ns = MAX(clock_now_ns(), order.target->rests_until_ns);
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

bool profiler_serves(const char *path)
{
	return g_str_equal(path, WINDOW_PATH) || g_str_equal(path, SCRAPE_PATH);
}

void profiler_handle(struct profiler *profiler, struct evhttp_request *request, uid_t owner)
{
	struct profile_request order = { .request = request,
					 .target = profiler->targets->pdata[0],
					 .owner = owner };
	struct error *error = read_order(profiler, &order);
	struct error *refusal = error ? NULL : check_target(&order);
	const uint64_t max_wait_ns = order.is_cumulative ? SCRAPE_MAX_WAIT_NS : MAX_WAIT_NS;

	if (error)
		reply_error(request, HTTP_BADREQUEST, error);
	else if (refusal)
		reply_error(request, HTTP_FORBIDDEN, refusal);
	else if (profiler->job.is_pending)
		refuse_until(request, profiler->order.start_ns + profiler->order.duration_ns,
			     "another trace is under way");
	else if (order.target->rests_until_ns > clock_now_ns() + max_wait_ns)
		refuse_until(request, order.target->rests_until_ns,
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

void profiler_collect(struct profiler *profiler)
{
	if (!profiler->job.is_running)
		job_wait(&profiler->job);
}

void profiler_free(struct profiler *profiler)
{
	if (!profiler)
		return;
	profiler->is_cancelled = true;
	job_wait(&profiler->job);
	g_free(profiler);
}
