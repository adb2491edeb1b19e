/*
 * A web page can make its visitor's browser send requests to any address, loopback included.
 * These return an error for a request that may have come about that way.
 */
#pragma once

#include <event2/http.h>

#include "base/error.h"

/* A page can read answers only by pointing a host name of its own at this server. */
struct error *browsers_check_host(struct evhttp_request *request);

/* Refuses every browser: a trace slows its target even if nobody reads the answer. */
struct error *browsers_check_client(struct evhttp_request *request);
