#include "serve/server.h"

#include <errno.h>
#include <event2/event.h>
#include <signal.h>

#include "base/log.h"
#include "serve/profiler.h"
#include "serve/reply.h"
#include "serve/scraper.h"
#include "serve/watched.h"
#include "trace/machine.h"

#define IDLE_SECONDS 10
#define MAX_HEADER_BYTES 16384

static const int ending_signals[] = { SIGINT, SIGTERM };

struct server {
	GPtrArray *targets; /* struct watched * */
	struct event_base *loop;
	struct event *signals[G_N_ELEMENTS(ending_signals)];
	struct evhttp *http;
	struct scraper *scraper;
	struct profiler *profiler;
};

static struct error *watch(struct server *server, char *const *names)
{
	for (; *names; names++) {
		struct watched *watched;

		if (g_strv_contains((const char *const *)names + 1, *names))
			continue;
		TRY(watched_new(*names, &watched));
		g_ptr_array_add(server->targets, watched);
	}
	return NULL;
}

static void handle_other(struct evhttp_request *request, void *context G_GNUC_UNUSED)
{
	static const char paths[] = "heaptap serves /metrics and /debug/pprof/heap?seconds=N";

	if (g_str_equal(evhttp_request_get_uri(request), "/"))
		reply_with(request, "text/plain", paths, strlen(paths));
	else
		reply_error(request, HTTP_NOTFOUND, error_new("%s", paths));
}

static void route(struct server *server)
{
	struct evhttp *http = server->http = evhttp_new(server->loop);

	evhttp_set_timeout(http, IDLE_SECONDS);
	evhttp_set_max_headers_size(http, MAX_HEADER_BYTES);
	evhttp_set_max_body_size(http, 0);
	evhttp_set_allowed_methods(http, EVHTTP_REQ_GET);
	evhttp_set_cb(http, "/metrics", scraper_handle, server->scraper);
	evhttp_set_cb(http, "/debug/pprof/heap", profiler_handle, server->profiler);
	/* Where Parca and Pyroscope look unless they are told otherwise. */
	evhttp_set_cb(http, "/debug/pprof/allocs", profiler_handle, server->profiler);
	evhttp_set_gencb(http, handle_other, NULL);
}

static void on_ending_signal(int number G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *loop)
{
	event_base_loopbreak(loop);
}

static void catch_signals(struct server *server)
{
	signal(SIGPIPE, SIG_IGN);
	for (size_t i = 0; i < G_N_ELEMENTS(ending_signals); i++) {
		server->signals[i] = evsignal_new(server->loop, ending_signals[i], on_ending_signal,
						  server->loop);
		event_add(server->signals[i], NULL);
	}
}

static struct error *serve(struct server *server, char *const *targets,
			   const struct listen_address *address,
			   const struct trace_settings *settings)
{
	struct evconnlistener *listener;

	machine_allow_all_descriptors();
	TRY(watch(server, targets));
	server->loop = event_base_new();
	if (!server->loop)
		return error_errno(errno, "cannot make an event loop");
	TRY(scraper_new(server->loop, server->targets, !settings->no_children, &server->scraper));
	TRY(profiler_new(server->loop, server->targets, settings, &server->profiler));
	TRY(listener_open(server->loop, address, &listener));
	route(server);
	evhttp_bind_listener(server->http, listener);
	catch_signals(server);

	g_autofree char *place = listener_describe(listener);

	log_notice("serving http://%s/metrics", place);
	return event_base_dispatch(server->loop) < 0
		       ? error_errno(errno, "cannot wait for requests")
		       : NULL;
}

struct error *server_run(char *const *targets, const struct listen_address *address,
			 const struct trace_settings *settings)
{
	g_autoptr(GPtrArray) watched = g_ptr_array_new_with_free_func(watched_free);
	struct server server = { .targets = watched };
	struct error *error = serve(&server, targets, address, settings);

	profiler_free(server.profiler);
	scraper_free(server.scraper);
	g_clear_pointer(&server.http, evhttp_free);
	for (size_t i = 0; i < G_N_ELEMENTS(server.signals); i++)
		g_clear_pointer(&server.signals[i], event_free);
	g_clear_pointer(&server.loop, event_base_free);
	return error;
}
