/* Answers /metrics. Requests that come together share one reading of the targets' memory. */
#pragma once

#include <event2/http.h>

#include "base/error.h"

struct scraper;

/* targets holds struct watched *, and must outlive the scraper. */
struct error *scraper_new(struct event_base *loop, const GPtrArray *targets, bool with_children,
			  struct scraper **out);
void scraper_free(struct scraper *scraper);

void scraper_handle(struct scraper *scraper, struct evhttp_request *request);
