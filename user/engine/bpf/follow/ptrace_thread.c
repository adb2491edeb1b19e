#include "engine/bpf/follow/ptrace_thread.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "engine/bpf/follow/task_events.h"
#include "target/process.h"

#define OPTIONS (PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT | PTRACE_O_TRACESYSGOOD)

enum {
	CALLER_END,
	CATCHER_END
};

struct catcher {
	volatile struct control *control;
	struct sideband *requests;
	int orders[2];
	GThread *thread;
	struct {
		pid_t creator, child;
	} last_forks[CATCH_CELLS]; /* by the creator's tid */
};

struct order {
	enum __ptrace_request request;
	pid_t tid;
	uintptr_t address, data;
	bool wants_reply;
};

/* A child starts on another CPU if its parent could not wait for us. */
static bool may_be_blocked(pid_t child)
{
	struct process_status status;

	return failed(process_read_status(child, &status)) || status.state == 'S';
}

/* Returns whether the task will stop for us. */
static bool take_hold(const struct catcher *catcher, const struct notice *notice)
{
	const unsigned index = notice->tid % CATCH_CELLS;
	pid_t tid = notice->tid;

	if (notice->probe.kind == PROBE_CATCH_CHILD) {
		if (catcher->last_forks[index].creator != tid)
			return false;
		tid = catcher->last_forks[index].child;
		if (may_be_blocked(tid))
			return false;
	}
	return !ptrace(PTRACE_SEIZE, tid, 0, OPTIONS) &&
	       (notice->probe.kind == PROBE_CATCH_EXIT || !ptrace(PTRACE_INTERRUPT, tid, 0, 0));
}

static void take_request(const struct notice *notice, void *context)
{
	struct catcher *catcher = context;
	volatile __u16 *answer = &catcher->control->catches[notice->probe.slot % CATCH_CELLS];

	if (notice->kind == NOTICE_FORK) {
		catcher->last_forks[notice->parent_tid % CATCH_CELLS].creator = notice->parent_tid;
		catcher->last_forks[notice->parent_tid % CATCH_CELLS].child = notice->tid;
	}
	/* A task that has run on may be in a blocking call, which a stop would interrupt. */
	if (notice->kind == NOTICE_CATCH && *answer == notice->probe.tag &&
	    clock_now_ns() < notice->time_ns + CATCH_PATIENCE_NS)
		*answer = take_hold(catcher, notice) ? CATCH_HELD : CATCH_MISSED;
}

/* Returns false once there will be no more orders. */
static bool obey(const struct catcher *catcher)
{
	struct order order;

	if (recv(catcher->orders[CATCHER_END], &order, sizeof(order), 0) != sizeof(order))
		return false;

	const int cause =
		ptrace(order.request, order.tid, order.address, order.data) < 0 ? errno : 0;

	if (order.wants_reply)
		send(catcher->orders[CATCHER_END], &cause, sizeof(cause), MSG_NOSIGNAL);
	return true;
}

/* With real-time priority and one CPU, the probes know whether their spinning keeps us waiting. */
static void take_precedence(volatile struct control *control)
{
	const struct sched_param highest = { sched_get_priority_max(SCHED_FIFO) };
	const int cpu = sched_getcpu();
	cpu_set_t only = { 0 };

	CPU_SET(cpu, &only);
	if (!sched_setscheduler(0, SCHED_FIFO, &highest) &&
	    !sched_setaffinity(0, sizeof(only), &only))
		control->catcher_cpu = cpu;
}

static void *serve(void *context)
{
	struct catcher *catcher = context;
	struct pollfd sources[] = { { sideband_fd(catcher->requests), POLLIN, 0 },
				    { catcher->orders[CATCHER_END], POLLIN, 0 } };
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	take_precedence(catcher->control);
	for (;;) {
		if (poll(sources, G_N_ELEMENTS(sources), -1) <= 0)
			continue;
		/* Polling a perf buffer resets its readiness, so any wake-up reads it. */
		while (sideband_read(catcher->requests, take_request, catcher))
			;
		catcher->control->catcher_is_away = false;
		if (sources[1].revents && !obey(catcher))
			return NULL;
	}
}

struct error *catcher_start(const struct programs *programs, bool catches_children,
			    struct catcher **out)
{
	struct catcher *catcher = *out = g_new0(struct catcher, 1);

	catcher->control = programs->control;
	catcher->control->catcher_cpu = UINT32_MAX;
	catcher->orders[CALLER_END] = catcher->orders[CATCHER_END] = -1;
	TRY(sideband_open(programs, SIDEBAND_CATCHES, &catcher->requests));
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, catcher->orders))
		return error_errno(errno, "cannot prepare to follow the command");
	catcher->thread = g_thread_try_new("heaptap-catcher", serve, catcher, NULL);
	if (!catcher->thread)
		return error_hint(error_new("cannot start a thread to follow the command"),
				  "raise 'ulimit -u' or 'ulimit -v'");
	catcher->control->catching = catches_children ? CATCH_TREE : CATCH_COMMAND;
	return NULL;
}

void catcher_stop(struct catcher *catcher)
{
	catcher->control->catching = CATCH_NOTHING;
	shutdown(catcher->orders[CALLER_END], SHUT_WR);
	if (catcher->thread)
		g_thread_join(catcher->thread);
	close_fd(&catcher->orders[CALLER_END]);
	close_fd(&catcher->orders[CATCHER_END]);
	sideband_close(catcher->requests);
	g_free(catcher);
}

/* Returns 0 or an errno. */
static int give(const struct catcher *catcher, struct order order)
{
	const int fd = catcher->orders[CALLER_END];
	int cause = 0;

	if (TEMP_FAILURE_RETRY(send(fd, &order, sizeof(order), MSG_NOSIGNAL)) < 0 ||
	    (order.wants_reply && TEMP_FAILURE_RETRY(recv(fd, &cause, sizeof(cause), 0)) < 0))
		return errno;
	return cause;
}

int catcher_seize(struct catcher *catcher, pid_t tid)
{
	return give(catcher, (struct order){ PTRACE_SEIZE, tid, 0, OPTIONS, true });
}

void catcher_resume(struct catcher *catcher, enum __ptrace_request how, pid_t tid, int signal)
{
	give(catcher, (struct order){ how, tid, 0, signal, false });
}

unsigned long catcher_event_message(struct catcher *catcher, pid_t tid)
{
	unsigned long message = 0;

	give(catcher, (struct order){ PTRACE_GETEVENTMSG, tid, 0, (uintptr_t)&message, true });
	return message;
}

struct __ptrace_syscall_info catcher_position(struct catcher *catcher, pid_t tid)
{
	struct __ptrace_syscall_info info = { 0 };

	give(catcher,
	     (struct order){ PTRACE_GET_SYSCALL_INFO, tid, sizeof(info), (uintptr_t)&info, true });
	return info;
}
