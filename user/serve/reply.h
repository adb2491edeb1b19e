/* Answers to HTTP requests. Each frees the request. */
#pragma once

#include <event2/http.h>

#include "base/error.h"

#define HTTP_UNAUTHORIZED 401
#define HTTP_FORBIDDEN 403
#define HTTP_TOO_MANY_REQUESTS 429

void reply_with(struct evhttp_request *request, int status, const char *content_type,
		const void *body, size_t size);
/* Frees the error too. */
void reply_error(struct evhttp_request *request, int status, struct error *error);
/* Status 429. free_ns is on the monotonic clock. */
void reply_retry_at(struct evhttp_request *request, uint64_t free_ns, const char *reason);
