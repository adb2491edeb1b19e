#include "serve/reply.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"

void reply_with(struct evhttp_request *request, int status, const char *content_type,
		const void *body, size_t size)
{
	struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
	struct evhttp_connection *connection = evhttp_request_get_connection(request);

	evhttp_add_header(headers, "Content-Type", content_type);
	evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
	evbuffer_add(evhttp_request_get_output_buffer(request), body, size);
	evhttp_send_reply(request, status, NULL, NULL);
	/*
	 * libevent reads while it writes, and would cut a long answer short if the client has
	 * closed its own side, or is silent for the idle time. It reads again for the next request.
	 */
	if (connection)
		bufferevent_disable(evhttp_connection_get_bufferevent(connection), EV_READ);
}

void reply_error(struct evhttp_request *request, int status, struct error *error)
{
	g_autofree char *text = g_strdup_printf("%s%s%s", error->message, error->hint ? "; " : "",
						error->hint ?: "");
	g_autofree char *printable = text_printable(text);
	g_autofree char *line = g_strconcat(printable, "\n", NULL);

	/* With this header, pprof shows the text to its user. */
	evhttp_add_header(evhttp_request_get_output_headers(request), "X-Go-Pprof", "1");
	reply_with(request, status, "text/plain; charset=utf-8", line, strlen(line));
	error_free(error);
}

void reply_retry_at(struct evhttp_request *request, uint64_t free_ns, const char *reason)
{
	const uint64_t now_ns = clock_now_ns();
	g_autofree char *seconds =
		g_strdup_printf("%" PRIu64, (free_ns - MIN(now_ns, free_ns)) / NS_PER_S + 1);

	evhttp_add_header(evhttp_request_get_output_headers(request), "Retry-After", seconds);
	reply_error(request, HTTP_TOO_MANY_REQUESTS,
		    error_hint(error_new("%s", reason), "ask again in %s s", seconds));
}
