/* The search for lost blocks that ends an image's trace: a scan of its heap, put down to its sites.
 */
#pragma once

#include "base/clock.h"
#include "heap/recording.h"

/* How long a search may take, unless the process has run under `run` for longer. */
#define LEAK_SEARCH_NS (10 * NS_PER_S)

struct leak_search;

/* Copies what it needs of a traced image. */
struct leak_search *leak_search_new(const struct recording *recording, const struct image *image,
				    uint64_t max_memory_bytes);
void leak_search_free(void *pointer);

/* Safe on any thread. Returns false if it needs more than budget_ns of CPU time; 0 sets no limit.
 */
bool leak_search_perform(struct leak_search *search, uint64_t budget_ns);
/* Ends a search that another thread is performing, if it is past its time or `at_once`. */
void leak_search_limit(struct leak_search *search, bool at_once);

/* Once the image's events are all in: leaves out the blocks that have been freed since the start.
 */
void leak_search_finish(struct leak_search *search, const struct image *image);
/* Puts a finished search's figures into a snapshot's copy of the image's process. */
void leak_search_apply(const struct leak_search *search, struct profile *snapshot,
		       struct process *process);
