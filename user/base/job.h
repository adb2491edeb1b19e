/* Work on another thread, one piece at a time. A zeroed struct is an idle job. */
#pragma once

#include <glib.h>
#include <stdatomic.h>
#include <stdbool.h>

struct job {
	GThread *thread;
	atomic_bool is_running;
	void (*work)(void *context);
	void *context;
	atomic_uint done, total;
};

/* Once it is not, all that the work wrote is visible. */
bool job_is_running(const struct job *job);
/* Waits for the previous piece first. If no thread can be had, the work is done here and now. */
void job_start(struct job *job, void (*work)(void *context), void *context);
void job_wait(struct job *job);
/* The same, while a terminal shows how far the work has come, even during its long steps. */
void job_wait_showing(struct job *job, const char *work);
/* Called by the work itself. On a thread that is no job's, it does nothing. */
void job_set_progress(unsigned done, unsigned total);
