#include "serve/browsers.h"

#include "serve/listener.h"

struct error *browsers_check_host(struct evhttp_request *request)
{
	const char *host = evhttp_request_get_host(request);

	if (!host || host_is_numeric_or_localhost(host))
		return NULL;
	return error_hint(error_new("on loopback, the host must be localhost or a numeric address"),
			  "a proxy should not pass its own Host header on");
}

/* Sec-Fetch-Site is sent only to loopback and over TLS, and not by every browser. */
struct error *browsers_check_client(struct evhttp_request *request)
{
	const struct evkeyvalq *headers = evhttp_request_get_input_headers(request);

	if (!evhttp_find_header(headers, "Sec-Fetch-Site") &&
	    !g_str_has_prefix(evhttp_find_header(headers, "User-Agent") ?: "", "Mozilla/"))
		return NULL;
	return error_hint(error_new("a browser may not start a trace, or any web page could"),
			  "use go tool pprof, or curl");
}
