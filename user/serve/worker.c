#include "serve/worker.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void conclude(struct worker *worker)
{
	job_wait(&worker->job);
	worker->is_busy = false;
	worker->done(worker->context);
}

static void on_ended(int fd, short what G_GNUC_UNUSED, void *worker)
{
	eventfd_t count;

	if (!eventfd_read(fd, &count))
		conclude(worker);
}

struct error *worker_init(struct worker *worker, struct event_base *loop)
{
	const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (fd < 0)
		return error_errno(errno, "cannot make an eventfd");
	worker->ended = event_new(loop, fd, EV_READ | EV_PERSIST, on_ended, worker);
	event_add(worker->ended, NULL);
	return NULL;
}

static void work_and_tell(void *context)
{
	struct worker *worker = context;

	worker->work(worker->context);
	eventfd_write(event_get_fd(worker->ended), 1);
}

void worker_start(struct worker *worker)
{
	worker->is_busy = true;
	job_start(&worker->job, work_and_tell, worker);
}

void worker_clear(struct worker *worker)
{
	if (!worker->ended)
		return;

	const int fd = event_get_fd(worker->ended);

	if (worker->is_busy)
		conclude(worker);
	g_clear_pointer(&worker->ended, event_free);
	close(fd);
}
