#include "base/job.h"

static gpointer perform(gpointer data)
{
	struct job *job = data;

	job->work(job->context);
	job->is_running = false;
	return NULL;
}

bool job_is_running(const struct job *job)
{
	return job->is_running;
}

void job_start(struct job *job, void (*work)(void *context), void *context)
{
	job_wait(job);
	job->work = work;
	job->context = context;
	job->is_running = true;
	job->thread = g_thread_try_new("heaptap-job", perform, job, NULL);
	if (!job->thread)
		perform(job);
}

void job_wait(struct job *job)
{
	if (job->thread)
		g_thread_join(g_steal_pointer(&job->thread));
}
