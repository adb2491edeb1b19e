#include "trace/leak_searches.h"

#include <sys/resource.h>

#include "base/job.h"

/* The target and the trace's loop go first. */
#define BACKGROUND_NICENESS 10

struct leak_searches {
	const struct recording *recording;
	uint64_t max_memory_bytes;
	GHashTable *all;     /* struct process * -> struct leak_search */
	GHashTable *unended; /* the searches of the images that have not ended */
	GPtrArray *queue;    /* those that the job performs */
	struct job job;
};

struct leak_searches *leak_searches_new(const struct recording *recording,
					uint64_t max_memory_bytes)
{
	struct leak_searches *searches = g_new0(struct leak_searches, 1);

	searches->recording = recording;
	searches->max_memory_bytes = max_memory_bytes;
	searches->all = g_hash_table_new_full(NULL, NULL, NULL, leak_search_free);
	searches->unended = g_hash_table_new(NULL, NULL);
	searches->queue = g_ptr_array_new();
	return searches;
}

void leak_searches_free(struct leak_searches *searches)
{
	if (!searches)
		return;
	leak_searches_limit(searches, true);
	g_ptr_array_unref(searches->queue);
	g_hash_table_unref(searches->unended);
	g_hash_table_unref(searches->all);
	g_free(searches);
}

struct leak_search *leak_searches_add(struct leak_searches *searches, const struct image *image)
{
	if (image->process->untraced_reason)
		return NULL;

	struct leak_search *search =
		leak_search_new(searches->recording, image, searches->max_memory_bytes);

	g_hash_table_remove(searches->unended, g_hash_table_lookup(searches->all, image->process));
	g_hash_table_insert(searches->all, image->process, search);
	g_hash_table_add(searches->unended, search);
	return search;
}

bool leak_searches_has(const struct leak_searches *searches, const struct image *image)
{
	return g_hash_table_contains(searches->all, image->process);
}

static void perform_queue(void *context)
{
	const GPtrArray *queue = context;

	setpriority(PRIO_PROCESS, gettid(), BACKGROUND_NICENESS);
	for (guint i = 0; i < queue->len; i++)
		leak_search_perform(queue->pdata[i], 0);
}

void leak_searches_start_running(struct leak_searches *searches)
{
	const GPtrArray *images = searches->recording->images;

	for (guint i = 0; i < images->len; i++) {
		const struct image *image = images->pdata[i];
		struct leak_search *search = image->process->ending == ENDING_RUNNING &&
							     !leak_searches_has(searches, image)
						     ? leak_searches_add(searches, image)
						     : NULL;

		if (search)
			g_ptr_array_add(searches->queue, search);
	}
	if (searches->queue->len)
		job_start(&searches->job, perform_queue, searches->queue);
}

bool leak_searches_are_running(const struct leak_searches *searches)
{
	return searches->job.is_running;
}

void leak_searches_limit(struct leak_searches *searches, bool at_once)
{
	GHashTableIter iterator;
	void *search;

	g_hash_table_iter_init(&iterator, searches->unended);
	while (g_hash_table_iter_next(&iterator, &search, NULL))
		leak_search_limit(search, at_once);
	if (at_once)
		job_wait(&searches->job);
}

void leak_searches_end_image(struct leak_searches *searches, const struct image *image)
{
	struct leak_search *search = g_hash_table_lookup(searches->all, image->process);

	if (!g_hash_table_remove(searches->unended, search))
		return;
	leak_search_limit(search, true);
	leak_search_finish(search, image);
}

void leak_searches_apply(const struct leak_searches *searches, struct profile *snapshot)
{
	const GPtrArray *processes = searches->recording->profile->processes;

	for (guint i = 0; i < snapshot->processes->len; i++) {
		const struct leak_search *search =
			g_hash_table_lookup(searches->all, processes->pdata[i]);

		if (search)
			leak_search_apply(search, snapshot, snapshot->processes->pdata[i]);
	}
}
