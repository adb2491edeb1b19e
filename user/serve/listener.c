#include "serve/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/event.h>
#include <netinet/tcp.h>

#define LOOPBACK "127.0.0.1"
#define MAX_UNSENT_BYTES 16384

static bool set_address(struct listen_address *address, const char *host, uint16_t port)
{
	if (!g_ascii_strcasecmp(host, "localhost"))
		host = LOOPBACK;
	if (!g_str_has_prefix(host, "[") || !g_str_has_suffix(host, "]")) {
		address->v4 =
			(struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
		address->length = sizeof(address->v4);
		return inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
	}

	g_autofree char *bare = g_strndup(host + 1, strlen(host) - 2);

	address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
	address->length = sizeof(address->v6);
	return inet_pton(AF_INET6, bare, &address->v6.sin6_addr) == 1;
}

struct error *listen_address_parse(const char *text, void *address)
{
	g_autofree char *typed = g_strstrip(g_strdup(text));
	char *colon = strrchr(typed, ':');
	guint64 port;

	if (colon)
		*colon = '\0';
	if (g_ascii_string_to_unsigned(colon ? colon + 1 : typed, 10, 0, UINT16_MAX, &port, NULL) &&
	    set_address(address, colon ? typed : LOOPBACK, port))
		return NULL;
	return error_hint(error_usage("'%s' is not a port, or a numeric address and a port", text),
			  "try 9779, [::1]:9779, or 0.0.0.0:9779 for every interface");
}

bool listen_address_is_loopback(const struct listen_address *address)
{
	if (address->any.sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
	return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool host_is_numeric_or_localhost(const char *host)
{
	struct listen_address address;

	return set_address(&address, host, 0);
}

static char *describe(const struct listen_address *address)
{
	char host[INET6_ADDRSTRLEN];

	if (address->any.sa_family == AF_INET6) {
		inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host));
		return g_strdup_printf("[%s]:%u", host, ntohs(address->v6.sin6_port));
	}
	inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host));
	return g_strdup_printf("%s:%u", host, ntohs(address->v4.sin_port));
}

char *listener_describe(struct evconnlistener *listener)
{
	struct listen_address address = { .length = sizeof(address.v6) };

	getsockname(evconnlistener_get_fd(listener), &address.any, &address.length);
	return describe(&address);
}

static void resume(int fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *listener)
{
	evconnlistener_enable(listener);
}

/* Out of descriptors, accept() would fail in a tight loop until some connection has timed out. */
static void pause_accepting(struct evconnlistener *listener, void *context G_GNUC_UNUSED)
{
	static const struct timeval pause = { .tv_usec = 100000 };

	evconnlistener_disable(listener);
	event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume, listener,
			&pause);
}

struct error *listener_open(struct event_base *loop, const struct listen_address *address,
			    struct evconnlistener **out)
{
	g_autofree char *text = describe(address);

	*out = evconnlistener_new_bind(
		loop, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
		SOMAXCONN, &address->any, address->length);
	if (!*out)
		return error_hint(error_errno(errno, "cannot listen on %s", text),
				  "choose another with --listen");
	evconnlistener_set_error_cb(*out, pause_accepting);
	/*
	 * Otherwise a socket takes megabytes, and is writable again only when a third of them has
	 * left. To libevent, a client that needs more than the idle time for that seems silent.
	 */
	setsockopt(evconnlistener_get_fd(*out), IPPROTO_TCP, TCP_NOTSENT_LOWAT,
		   &(int){ MAX_UNSENT_BYTES }, sizeof(int));
	return NULL;
}
