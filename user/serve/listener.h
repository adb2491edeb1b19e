/* The socket that serve listens on. */
#pragma once

#include <event2/listener.h>
#include <netinet/in.h>

#include "base/error.h"

struct listen_address {
	union {
		struct sockaddr_in6 v6;
		struct sockaddr_in v4;
		struct sockaddr any;
	};
	socklen_t length; /* 0 until it has been parsed */
};

/* [ADDR:]PORT, with a numeric address or "localhost"; loopback if it has none. Port 0 takes any. */
struct error *listen_address_parse(const char *text, void *address);
bool listen_address_is_loopback(const struct listen_address *address);
/* An IPv6 address stands in brackets. */
bool host_is_numeric_or_localhost(const char *host);

struct error *listener_open(struct event_base *loop, const struct listen_address *address,
			    struct evconnlistener **out);
/* "127.0.0.1:9779" or "[::1]:9779", with the port that it got. The caller frees it. */
char *listener_describe(struct evconnlistener *listener);
