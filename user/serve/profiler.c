#include "serve/profiler.h"

#include <event2/bufferevent.h>
#include <event2/keyvalq_struct.h>
#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "report/formats.h"
#include "serve/reply.h"
#include "serve/watched.h"
#include "serve/worker.h"

#define DEFAULT_DURATION_NS (10 * NS_PER_S)
#define MAX_DURATION_NS (300 * NS_PER_S)
#define TURN_NS (50 * NS_PER_MS)
/* A request waits out a rest this short, which any client's timeout allows for. */
#define MAX_WAIT_NS (5 * NS_PER_S)
/* For this long, a trace may go over the overhead limit before that ends it. */
#define UNGUARDED_NS (2 * NS_PER_S)

/* The worker owns what it makes until it is done. */
struct order {
	struct evhttp_request *request;
	int socket; /* the request's */
	struct watched *target;
	uint64_t start_ns; /* on the monotonic clock */
	uint64_t duration_ns;

	struct error *error;
	struct profile *profile;
	char *pprof;
	size_t pprof_size;
};

struct profiler {
	const GPtrArray *targets;
	const struct trace_settings *settings;
	struct worker worker;
	struct order order;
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

static struct error *make_profile(struct profiler *profiler, struct order *order)
{
	struct trace_settings settings = *profiler->settings;
	AUTO(view) *view = NULL;
	struct trace *trace;
	pid_t pid;

	while (is_wanted(profiler) && clock_now_ns() < order->start_ns)
		g_usleep(TURN_NS / NS_PER_US);
	if (profiler->is_cancelled)
		return error_new("the request was given up before its trace began");
	settings.duration_ns = order->duration_ns;
	TRY(watched_find(order->target, &pid));
	TRY(trace_attach(&settings, pid, &trace));
	while (is_wanted(profiler) && trace_advance(trace, TURN_NS, -1))
		;
	order->profile = trace_finish(trace);
	TRY(check_traced(order->profile));
	TRY(view_new(order->profile, NULL, &view));

	AUTO_FCLOSE FILE *stream = open_memstream(&order->pprof, &order->pprof_size);

	pprof_write(view, stream);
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
	const double percent = MIN(100.0 * overhead_ns / MAX(profile->duration_ns, 1), 100);

	if (limit_percent == NO_OVERHEAD_LIMIT || percent <= limit_percent)
		return 0;
	return MIN(profile->duration_ns, UNGUARDED_NS) * (percent / limit_percent - 1);
}

static void count_trace(const struct profiler *profiler, const struct order *order)
{
	struct trace_counts *counts = &order->target->counts;
	const uint64_t overhead_before_ns = counts->overhead_ns;

	trace_counts_add(counts, order->profile);
	order->target->rests_until_ns =
		clock_now_ns() + rest_after(order->profile,
					    counts->overhead_ns - overhead_before_ns,
					    profiler->settings->max_overhead_percent);
}

static void on_done(void *context)
{
	struct profiler *profiler = context;
	struct order *order = &profiler->order;

	if (order->error) {
		order->target->counts.failed += !profiler->is_cancelled;
		reply_error(order->request, HTTP_SERVUNAVAIL, order->error);
	} else {
		count_trace(profiler, order);
		reply_with(order->request, "application/octet-stream", order->pprof,
			   order->pprof_size);
	}
	profile_free(order->profile);
	free(order->pprof);
	/* A trace's tables are large, and the next may be hours away. */
	malloc_trim(0);
}

static struct error *read_duration(const char *text, uint64_t *duration_ns)
{
	*duration_ns = DEFAULT_DURATION_NS;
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

static struct error *read_order(const struct profiler *profiler, struct order *order)
{
	const char *text = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(order->request));
	struct evkeyvalq query;

	if (evhttp_parse_query_str(text, &query))
		return error_new("the query is not of the form seconds=N&target=NAME");

	struct error *error =
		read_duration(evhttp_find_header(&query, "seconds"), &order->duration_ns)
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

static void start(struct profiler *profiler, struct order order)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(order.request);

	order.socket = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
	order.start_ns = MAX(clock_now_ns(), order.target->rests_until_ns);
	profiler->order = order;
	profiler->is_cancelled = false;
	worker_start(&profiler->worker);
}

void profiler_handle(struct profiler *profiler, struct evhttp_request *request)
{
	struct order order = { .request = request, .target = profiler->targets->pdata[0] };
	struct error *error = read_order(profiler, &order);

	if (error)
		reply_error(request, HTTP_BADREQUEST, error);
	else if (profiler->worker.is_busy)
		refuse_until(request, profiler->order.start_ns + profiler->order.duration_ns,
			     "another trace is under way");
	else if (order.target->rests_until_ns > clock_now_ns() + MAX_WAIT_NS)
		refuse_until(request, order.target->rests_until_ns,
			     "the last trace took the target over the overhead limit");
	else
		start(profiler, order);
}

struct error *profiler_new(struct event_base *loop, const GPtrArray *targets,
			   const struct trace_settings *settings, struct profiler **out)
{
	struct profiler *profiler = *out = g_new0(struct profiler, 1);

	profiler->targets = targets;
	profiler->settings = settings;
	profiler->worker = (struct worker){ .work = work, .done = on_done, .context = profiler };
	return worker_init(&profiler->worker, loop);
}

void profiler_free(struct profiler *profiler)
{
	if (!profiler)
		return;
	profiler->is_cancelled = true;
	worker_clear(&profiler->worker);
	g_free(profiler);
}
