/* Answers /metrics. Requests that come together share one reading of the targets' memory. */
#pragma once

#include <event2/http.h>

#include "base/error.h"

struct scraper;

/* targets holds struct watched *, and must outlive the scraper. */
struct scraper *scraper_new(struct event_base *loop, const GPtrArray *targets, bool with_children,
			    int end_fd);
/* Answers the requests whose job has ended. Call it when end_fd, an eventfd, is readable. */
void scraper_collect(struct scraper *scraper);
void scraper_free(struct scraper *scraper);

void scraper_handle(struct scraper *scraper, struct evhttp_request *request);
