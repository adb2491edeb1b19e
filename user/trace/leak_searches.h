/* The searches for lost blocks of all the images of a trace. */
#pragma once

#include "trace/leak_search.h"

struct leak_searches;

struct leak_searches *leak_searches_new(const struct recording *recording,
					uint64_t max_memory_bytes);
void leak_searches_free(struct leak_searches *searches);

/*
 * For an image that is held at its exit. The caller performs the search, which may be NULL, before
 * it calls leak_searches_end_image(). It replaces an earlier one, which no thread may be
 * performing.
 */
struct leak_search *leak_searches_add(struct leak_searches *searches, const struct image *image);
bool leak_searches_has(const struct leak_searches *searches, const struct image *image);
/* Searches the images that are still running, on another thread, while the trace goes on. */
void leak_searches_start_running(struct leak_searches *searches);
bool leak_searches_are_running(const struct leak_searches *searches);
/* Gives up the searches that are past their time, or all of them. */
void leak_searches_limit(struct leak_searches *searches, bool at_once);

/* Once the image's events are all in. */
void leak_searches_end_image(struct leak_searches *searches, const struct image *image);
void leak_searches_apply(const struct leak_searches *searches, struct profile *snapshot);
