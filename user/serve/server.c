#include "serve/server.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "serve/access.h"
#include "serve/browsers.h"
#include "serve/profile_request.h"
#include "serve/profiler.h"
#include "serve/reply.h"
#include "serve/scraper.h"
#include "serve/watched.h"
#include "trace/machine.h"

#define IDLE_SECONDS 10
#define MAX_HEADER_BYTES 16384
#define MAX_UNREAD_BYTES 32768

static const int ending_signals[] = { SIGINT, SIGTERM, SIGHUP };

struct http_server {
	GPtrArray *targets; /* struct watched * */
	struct event_base *loop;
	struct event *signals[G_N_ELEMENTS(ending_signals)];
	int job_end_fd;
	struct event *job_end;
	struct evhttp *http;
	bool is_on_loopback;
	const char *token; /* or NULL */
	struct scraper *scraper;
	struct profiler *profiler;
};

static struct error *watch(struct http_server *server, char *const *names)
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

/* With a token set, the client's user is ignored, since the client may be a proxy. */
static void admit_to_trace(const struct http_server *server, struct evhttp_request *request)
{
	uid_t owner = ANY_OWNER;
	struct error *refusal = server->token ? access_check_token(request, server->token)
					      : access_identify(request, &owner);

	if (!refusal) {
		profiler_handle(server->profiler, request, owner);
	} else if (server->token) {
		evhttp_add_header(evhttp_request_get_output_headers(request), "WWW-Authenticate",
				  "Bearer realm=\"heaptap\"");
		reply_error(request, HTTP_UNAUTHORIZED, refusal);
	} else {
		reply_error(request, HTTP_FORBIDDEN, refusal);
	}
}

static void route(struct evhttp_request *request, void *context)
{
	static const char paths[] = "heaptap serves /metrics and /debug/pprof/heap?seconds=N";
	const struct http_server *server = context;
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)) ?: "";
	const bool wants_trace = profile_request_has_path(path);
	struct error *refusal = server->is_on_loopback ? browsers_check_host(request) : NULL;

	if (!refusal && wants_trace)
		refusal = browsers_check_client(request);
	if (refusal)
		reply_error(request, HTTP_FORBIDDEN, refusal);
	else if (wants_trace)
		admit_to_trace(server, request);
	else if (g_str_equal(path, "/metrics"))
		scraper_handle(server->scraper, request);
	else if (g_str_equal(path, "/"))
		reply_with(request, HTTP_OK, "text/plain", paths, strlen(paths));
	else
		reply_error(request, HTTP_NOTFOUND, error_new("%s", paths));
}

/* Left to itself, libevent reads all that a client sends ahead of its answers. */
static struct bufferevent *new_connection(struct event_base *loop, void *context G_GNUC_UNUSED)
{
	struct bufferevent *connection = bufferevent_socket_new(loop, -1, 0);

	bufferevent_setwatermark(connection, EV_READ, 0, MAX_UNREAD_BYTES);
	return connection;
}

static struct evhttp *new_http(struct http_server *server)
{
	struct evhttp *http = evhttp_new(server->loop);

	evhttp_set_timeout(http, IDLE_SECONDS);
	evhttp_set_max_headers_size(http, MAX_HEADER_BYTES);
	evhttp_set_max_body_size(http, 0);
	evhttp_set_allowed_methods(http, EVHTTP_REQ_GET);
	evhttp_set_bevcb(http, new_connection, NULL);
	evhttp_set_gencb(http, route, server);
	return http;
}

static void on_ending_signal(int number G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *loop)
{
	event_base_loopbreak(loop);
}

static void on_job_end(int fd, short what G_GNUC_UNUSED, void *context)
{
	const struct http_server *server = context;

	eventfd_read(fd, &(eventfd_t){ 0 });
	scraper_collect(server->scraper);
	profiler_collect(server->profiler);
}

static void catch_signals(struct http_server *server)
{
	signal(SIGPIPE, SIG_IGN);
	for (size_t i = 0; i < G_N_ELEMENTS(ending_signals); i++) {
		struct sigaction action;

		if (ending_signals[i] == SIGHUP && !sigaction(SIGHUP, NULL, &action) &&
		    action.sa_handler == SIG_IGN)
			continue; /* under nohup */
		server->signals[i] = evsignal_new(server->loop, ending_signals[i], on_ending_signal,
						  server->loop);
		event_add(server->signals[i], NULL);
	}
}

static struct error *serve(struct http_server *server, char *const *targets,
			   const struct listen_address *address,
			   const struct trace_settings *settings)
{
	struct evconnlistener *listener;

	machine_allow_all_descriptors();
	TRY(watch(server, targets));
	server->loop = event_base_new();
	if (!server->loop)
		return error_errno(errno, "cannot make an event loop");
	server->job_end_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (server->job_end_fd < 0)
		return error_errno(errno, "cannot make an eventfd");
	server->job_end = event_new(server->loop, server->job_end_fd, EV_READ | EV_PERSIST,
				    on_job_end, server);
	event_add(server->job_end, NULL);
	server->scraper = scraper_new(server->loop, server->targets, !settings->no_children,
				      server->job_end_fd);
	server->profiler = profiler_new(server->targets, settings, server->job_end_fd);
	TRY(listener_open(server->loop, address, &listener));
	server->is_on_loopback = listen_address_is_loopback(address);
	server->http = new_http(server);
	evhttp_bind_listener(server->http, listener);
	catch_signals(server);
	TRY(profiler_start(server->profiler));

	g_autofree char *host = listener_describe(listener);

	log_notice("serving http://%s/metrics", host);
	if (!server->is_on_loopback && !server->token)
		log_notice("other machines get only /metrics; for profiles, give --token-file");
	return event_base_dispatch(server->loop) < 0
		       ? error_errno(errno, "cannot wait for requests")
		       : NULL;
}

struct error *server_run(char *const *targets, const struct listen_address *address,
			 const char *token, const struct trace_settings *settings)
{
	g_autoptr(GPtrArray) watched = g_ptr_array_new_with_free_func(watched_free);
	struct http_server server = { .targets = watched, .job_end_fd = -1, .token = token };
	struct error *error = serve(&server, targets, address, settings);

	profiler_free(server.profiler);
	scraper_free(server.scraper);
	g_clear_pointer(&server.job_end, event_free);
	close_fd(&server.job_end_fd);
	g_clear_pointer(&server.http, evhttp_free);
	for (size_t i = 0; i < G_N_ELEMENTS(server.signals); i++)
		g_clear_pointer(&server.signals[i], event_free);
	g_clear_pointer(&server.loop, event_base_free);
	return error;
}
