/* A request for a pprof profile, from its query to its answer. */
#pragma once

#include <event2/http.h>

#include "serve/watched.h"

/* The thread that makes the profile owns the fields from `error` on. */
struct profile_request {
	struct evhttp_request *request;
	int socket; /* the request's */
	struct watched *target;
	uint64_t start_ns;    /* on the monotonic clock */
	uint64_t duration_ns; /* 0 if the query has none */
	uid_t owner;	      /* whose processes the client may trace */
	bool is_cumulative;

	struct error *error;
	bool is_forbidden;
	struct profile *profile;
	char *pprof;
	size_t pprof_size;
};

bool profile_request_has_path(const char *path);
/* Reads the query of order->request. targets holds struct watched *. */
struct error *profile_request_read(struct profile_request *order, const GPtrArray *targets);

/* These two are safe on any thread. */
bool profile_request_is_abandoned(const struct profile_request *order);
void profile_request_encode(struct profile_request *order, const struct profile *profile);

/* Sends the error or the encoded profile, and frees what the order holds. */
void profile_request_answer(struct profile_request *order);
