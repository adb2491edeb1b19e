#include "serve/scraper.h"

#include <event2/event.h>

#include "base/clock.h"
#include "base/job.h"
#include "memory/allocators/in_use.h"
#include "memory/reading.h"
#include "serve/exposition.h"
#include "serve/reply.h"
#include "target/process.h"

/* After this a request gets the previous reading, well before Prometheus gives up at 10 s. */
static const struct timeval patience = { .tv_sec = 4 };
/* However often Prometheus scrapes, reading takes at most a twentieth of a core. */
#define LIFE_PER_COST 20
#define PROCESS_BUDGET_NS (10 * NS_PER_S)

struct round {
	GArray *readings; /* struct process_reading */
	uint64_t start_ns;
	uint64_t cost_ns;
};

struct scraper {
	const GPtrArray *targets;
	bool with_children;
	struct round latest;
	struct round next; /* the job's while it is pending */
	atomic_bool is_closing;
	struct job job;
	GPtrArray *waiting; /* struct evhttp_request * */
	struct event *deadline;
};

static struct error *read_process(struct scraper *scraper, const struct watched *target, pid_t pid)
{
	struct memory_request request = { .pid = pid,
					  .budget_ns = PROCESS_BUDGET_NS,
					  .cancelled = &scraper->is_closing };
	struct process_reading reading = { .target = target, .pid = pid };
	struct process_status status;

	TRY(process_read_status(pid, &status));
	TRY(allocator_of_process(pid, &request.allocator));

	struct error *error = memory_read(&request, &reading.memory, NULL);

	if (error) {
		memory_reading_clear(&reading.memory);
		return error;
	}
	g_strlcpy(reading.name, status.name, sizeof(reading.name));
	g_array_append_val(scraper->next.readings, reading);
	return NULL;
}

static struct error *read_target(struct scraper *scraper, struct watched *target)
{
	pid_t root;

	TRY(watched_find(target, &root));
	TRY(read_process(scraper, target, root));
	if (!scraper->with_children)
		return NULL;

	g_autoptr(GArray) tree = process_tree(root);

	/* Children come and go, so a child that cannot be read is left out. */
	FOR_EACH(const pid_t, pid, tree)
		if (*pid != root)
			error_log_debug(read_process(scraper, target, *pid));
	return NULL;
}

static void read_targets(void *context)
{
	struct scraper *scraper = context;
	const uint64_t start_cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	scraper->next.start_ns = clock_now_ns();
	g_array_set_size(scraper->next.readings, 0);
	for (guint i = 0; i < scraper->targets->len; i++)
		watched_note(scraper->targets->pdata[i],
			     read_target(scraper, scraper->targets->pdata[i]));
	scraper->next.cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - start_cpu_ns;
}

static void answer_waiting(struct scraper *scraper)
{
	g_autoptr(GString) text = g_string_new(NULL);
	const struct round *latest = &scraper->latest;

	event_del(scraper->deadline);
	exposition_write(text, scraper->targets, latest->readings,
			 clock_now_ns() - latest->start_ns);
	for (guint i = 0; i < scraper->waiting->len; i++) {
		if (latest->start_ns)
			reply_with(scraper->waiting->pdata[i], HTTP_OK,
				   "text/plain; version=0.0.4; charset=utf-8", text->str,
				   text->len);
		else
			reply_error(scraper->waiting->pdata[i], HTTP_SERVUNAVAIL,
				    error_new("the first reading is still under way"));
	}
	g_ptr_array_set_size(scraper->waiting, 0);
}

static void on_read(void *context)
{
	struct scraper *scraper = context;
	const struct round previous = scraper->latest;

	scraper->latest = scraper->next;
	scraper->next = previous;
	answer_waiting(scraper);
}

static void on_deadline(int fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *scraper)
{
	answer_waiting(scraper);
}

void scraper_handle(struct scraper *scraper, struct evhttp_request *request)
{
	const struct round *latest = &scraper->latest;

	g_ptr_array_add(scraper->waiting, request);
	if (!scraper->job.is_pending &&
	    clock_now_ns() - latest->start_ns >= LIFE_PER_COST * latest->cost_ns)
		job_start(&scraper->job, read_targets, scraper);
	if (!scraper->job.is_pending)
		answer_waiting(scraper);
	else if (scraper->waiting->len == 1)
		event_add(scraper->deadline, &patience);
}

static void clear_reading(void *reading)
{
	memory_reading_clear(&((struct process_reading *)reading)->memory);
}

struct scraper *scraper_new(struct event_base *loop, const GPtrArray *targets, bool with_children,
			    int end_fd)
{
	struct scraper *scraper = g_new0(struct scraper, 1);

	scraper->targets = targets;
	scraper->with_children = with_children;
	scraper->latest.readings = g_array_new(FALSE, FALSE, sizeof(struct process_reading));
	scraper->next.readings = g_array_new(FALSE, FALSE, sizeof(struct process_reading));
	g_array_set_clear_func(scraper->latest.readings, clear_reading);
	g_array_set_clear_func(scraper->next.readings, clear_reading);
	scraper->job = (struct job){ .on_end = on_read, .end_fd = end_fd };
	scraper->waiting = g_ptr_array_new();
	scraper->deadline = evtimer_new(loop, on_deadline, scraper);
	return scraper;
}

void scraper_collect(struct scraper *scraper)
{
	if (!scraper->job.is_running)
		job_wait(&scraper->job);
}

void scraper_free(struct scraper *scraper)
{
	if (!scraper)
		return;
	scraper->is_closing = true;
	job_wait(&scraper->job);
	event_free(scraper->deadline);
	g_ptr_array_unref(scraper->waiting);
	g_array_unref(scraper->latest.readings);
	g_array_unref(scraper->next.readings);
	g_free(scraper);
}
