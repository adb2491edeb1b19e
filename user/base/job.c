#include "base/job.h"

#include <sys/eventfd.h>

#include "base/log.h"

#define POLL_US 500

static _Thread_local struct job *own_job;

static gpointer perform(gpointer data)
{
	struct job *job = data;

	own_job = job;
	job->work(job->context);
	own_job = NULL;
	job->is_running = false;
	if (job->on_end)
		eventfd_write(job->end_fd, 1);
	return NULL;
}

void job_start(struct job *job, void (*work)(void *context), void *context)
{
	job_wait(job);
	job->work = work;
	job->context = context;
	job->total = 0;
	job->is_pending = true;
	job->is_running = true;
	job->thread = g_thread_try_new("heaptap-job", perform, job, NULL);
	if (!job->thread)
		perform(job);
}

void job_wait(struct job *job)
{
	if (!job->is_pending)
		return;
	if (job->thread)
		g_thread_join(g_steal_pointer(&job->thread));
	job->is_pending = false;
	if (job->on_end)
		job->on_end(job->context);
}

void job_wait_showing(struct job *job, const char *work)
{
	for (; job->is_running; g_usleep(POLL_US))
		log_progress(work, job->done, job->total);
	log_progress_end();
	job_wait(job);
}

void job_set_progress(unsigned done, unsigned total)
{
	if (!own_job)
		return;
	own_job->done = done;
	own_job->total = total;
}

struct parted_work {
	void (*work)(unsigned part, void *context);
	void *context;
	unsigned count;
	atomic_uint next;
};

static void take_parts(void *context)
{
	struct parted_work *parted = context;

	for (unsigned part; (part = parted->next++) < parted->count;)
		parted->work(part, parted->context);
}

void job_run_parts(unsigned count, bool is_large, void (*work)(unsigned part, void *context),
		   void *context)
{
	struct parted_work parted = { work, context, count, 0 };
	const unsigned helpers = is_large ? MIN(count, g_get_num_processors()) - 1 : 0;
	g_autofree struct job *jobs = g_new0(struct job, helpers);

	for (unsigned i = 0; i < helpers; i++)
		job_start(&jobs[i], take_parts, &parted);
	take_parts(&parted);
	for (unsigned i = 0; i < helpers; i++)
		job_wait(&jobs[i]);
}
