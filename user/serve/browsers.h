/*
 * A web page can make its visitor's browser send requests to any address, loopback included.
 * These return an error for a request that may have come about that way.
 */
#pragma once

#include <event2/http.h>

#include "base/error.h"

/* A page can read our answers only by pointing a host name of its own at us. */
struct error *browsers_check_host(struct evhttp_request *request);

/* For work that does harm even if nobody reads the answer. No browser may ask for it. */
struct error *browsers_check_client(struct evhttp_request *request);
