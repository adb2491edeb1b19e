/* Work on another thread, one piece at a time. A zeroed struct is an idle job. */
#pragma once

#include <glib.h>
#include <stdatomic.h>
#include <stdbool.h>

struct job {
	/* For an event loop, which sets both fields. on_end() is called once by job_wait(). */
	void (*on_end)(void *context);
	int end_fd; /* an eventfd, written when the work ends */

	bool is_pending; /* from job_start() until job_wait() */
	GThread *thread;
	atomic_bool is_running; /* once false, all that the work wrote is visible */
	void (*work)(void *context);
	void *context;
	atomic_uint done, total;
};

/* Waits for the previous piece first. If no thread can be had, the work is done here and now. */
void job_start(struct job *job, void (*work)(void *context), void *context);
void job_wait(struct job *job);
/* Like job_wait(), while a terminal shows the work's progress, even during its long steps. */
void job_wait_showing(struct job *job, const char *work);
/* For the work to call. Does nothing on a thread that runs no job. */
void job_set_progress(unsigned done, unsigned total);

/* Calls work() once for each part, on this thread and on others if `is_large`, and waits for all.
 */
void job_run_parts(unsigned count, bool is_large, void (*work)(unsigned part, void *context),
		   void *context);
