#include "serve/profile_request.h"

#include <event2/bufferevent.h>
#include <event2/keyvalq_struct.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "report/export/formats.h"
#include "serve/reply.h"

#define WINDOW_PATH "/debug/pprof/heap"
/* Where Parca and Alloy look, unless they are told otherwise. */
#define SCRAPE_PATH "/debug/pprof/allocs"
#define MAX_DURATION_NS (300 * NS_PER_S)

bool profile_request_has_path(const char *path)
{
	return g_str_equal(path, WINDOW_PATH) || g_str_equal(path, SCRAPE_PATH);
}

static struct error *read_duration(const char *text, uint64_t *duration_ns)
{
	if (!text)
		return NULL;
	TRY(error_prefix(parse_duration(text, duration_ns), "seconds"));
	if (!*duration_ns || *duration_ns > MAX_DURATION_NS)
		return error_new("seconds must be above 0 and at most %" PRIu64,
				 MAX_DURATION_NS / NS_PER_S);
	return NULL;
}

static struct error *choose_target(const GPtrArray *targets, const char *name, struct watched **out)
{
	g_autoptr(GString) names = g_string_new(NULL);

	*out = targets->pdata[0];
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

struct error *profile_request_read(struct profile_request *order, const GPtrArray *targets)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(order->request);
	const char *text = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(order->request));
	struct evkeyvalq query;

	if (evhttp_parse_query_str(text, &query))
		return error_new("the query is not of the form seconds=N&target=NAME");

	const char *seconds = evhttp_find_header(&query, "seconds");
	struct error *error =
		read_duration(seconds, &order->duration_ns)
			?: choose_target(targets, evhttp_find_header(&query, "target"),
					 &order->target);

	order->socket = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
	order->is_cumulative = wants_sums(order->request, seconds);
	evhttp_clear_headers(&query);
	return error;
}

bool profile_request_is_abandoned(const struct profile_request *order)
{
	return poll(&(struct pollfd){ .fd = order->socket, .events = POLLRDHUP }, 1, 0) > 0;
}

void profile_request_encode(struct profile_request *order, const struct profile *profile)
{
	AUTO(view) *view = NULL;
	AUTO_FCLOSE FILE *stream = open_memstream(&order->pprof, &order->pprof_size);

	error_log_debug(view_new(profile, NULL, &view));
	(order->is_cumulative ? pprof_write_cumulative : pprof_write)(view, stream);
}

void profile_request_answer(struct profile_request *order)
{
	if (order->error)
		reply_error(order->request, order->is_forbidden ? HTTP_FORBIDDEN : HTTP_SERVUNAVAIL,
			    order->error);
	else
		reply_with(order->request, HTTP_OK, "application/octet-stream", order->pprof,
			   order->pprof_size);
	profile_free(order->profile);
	free(order->pprof);
}
