#include "engine/bpf/follow/ptrace_thread.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/each.h"
#include "engine/bpf/follow/cpu_choice.h"
#include "engine/bpf/follow/loader_steps.h"
#include "engine/bpf/follow/task_events.h"
#include "target/child_signals.h"
#include "target/process.h"

#define OPTIONS (PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT | PTRACE_O_TRACESYSGOOD)

enum {
	CALLER_END,
	TRACER_END
};

struct ptrace_thread {
	volatile struct control *control;
	struct task_event_reader *requests;
	int sockets[2];
	int child_signals;
	GThread *thread;
	struct loader_steps steps;
	struct cpu_choice cpus;
	GArray *answers; /* struct answer */
	struct {
		pid_t creator, child;
	} last_forks[SEIZE_CELLS]; /* by the creator's tid */
};

struct answer {
	volatile __u16 *cell;
	enum seize_answer value;
};

struct ptrace_call {
	enum __ptrace_request request;
	pid_t tid;
	uintptr_t address, data;
	bool wants_reply;
	uint64_t loader_start, loader_end; /* for PTRACE_SYSCALL */
};

/* A child starts on another CPU if its parent could not wait for us. */
static bool may_be_blocked(pid_t child)
{
	struct process_status status;

	return failed(process_read_status(child, &status)) || status.state == 'S';
}

/* An exit kills the other threads, whose registers may hold the only pointers to some blocks. */
static bool seize_at_exit(pid_t exiting)
{
	if (ptrace(PTRACE_SEIZE, exiting, 0, OPTIONS))
		return false;

	g_autoptr(GArray) tids = process_threads(exiting);

	FOR_EACH(const pid_t, tid, tids)
		if (*tid != exiting)
			ptrace(PTRACE_SEIZE, *tid, 0, OPTIONS);
	return true;
}

/* Returns whether the task will stop for us. */
static bool seize_for_request(const struct ptrace_thread *tracer, const struct task_event *event)
{
	const unsigned index = event->tid % SEIZE_CELLS;
	pid_t tid = event->tid;

	if (event->probe.kind == MESSAGE_SEIZE_CHILD) {
		if (tracer->last_forks[index].creator != tid)
			return false;
		tid = tracer->last_forks[index].child;
		if (may_be_blocked(tid))
			return false;
	}
	if (event->probe.kind == MESSAGE_SEIZE_EXIT)
		return seize_at_exit(tid);
	return !ptrace(PTRACE_SEIZE, tid, 0, OPTIONS) && !ptrace(PTRACE_INTERRUPT, tid, 0, 0);
}

static void take_request(const struct task_event *event, void *context)
{
	struct ptrace_thread *tracer = context;
	volatile __u16 *cell = &tracer->control->seize_answers[event->probe.slot % SEIZE_CELLS];

	if (event->kind == TASK_FORK) {
		tracer->last_forks[event->parent_tid % SEIZE_CELLS].creator = event->parent_tid;
		tracer->last_forks[event->parent_tid % SEIZE_CELLS].child = event->tid;
	}
	if (event->kind != TASK_SEIZE_REQUEST)
		return;
	if (event->probe.kind == MESSAGE_HOLD) {
		cpu_choice_move_reader(&tracer->cpus, event->probe.slot);
		return;
	}
	/* A task that has run on may be in a blocking call, which a stop would interrupt. */
	if (*cell == event->probe.tag && clock_now_ns() < event->time_ns + SEIZE_PATIENCE_NS) {
		const struct answer answer = { cell, seize_for_request(tracer, event)
							     ? SEIZE_HELD
							     : SEIZE_MISSED };

		g_array_append_val(tracer->answers, answer);
	}
}

/* Answers come last: a task that could not wait would start on the CPU that an answer frees. */
static void serve_requests(struct ptrace_thread *tracer)
{
	while (task_events_read(tracer->requests, take_request, tracer))
		;
	FOR_EACH(const struct answer, answer, tracer->answers)
		*answer->cell = answer->value;
	g_array_set_size(tracer->answers, 0);
	tracer->control->ptrace_thread_is_away = false;
}

/* Returns false once there will be no more calls. */
static bool make_call(struct ptrace_thread *tracer)
{
	struct ptrace_call call;

	if (recv(tracer->sockets[TRACER_END], &call, sizeof(call), 0) != sizeof(call))
		return false;
	if (call.request == PTRACE_SYSCALL)
		loader_steps_expect(&tracer->steps, call.tid, call.loader_start, call.loader_end);

	const int cause = ptrace(call.request, call.tid, call.address, call.data) < 0 ? errno : 0;

	if (call.wants_reply)
		send(tracer->sockets[TRACER_END], &cause, sizeof(cause), MSG_NOSIGNAL);
	return true;
}

static void *serve(void *context)
{
	struct ptrace_thread *tracer = context;
	struct pollfd sources[] = { { task_events_fd(tracer->requests), POLLIN, 0 },
				    { tracer->sockets[TRACER_END], POLLIN, 0 },
				    { tracer->child_signals, POLLIN, 0 } };
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	cpu_choice_start(&tracer->cpus);
	/* The kernel prefers this thread for the signals that tell of its tracees. */
	child_signals_divert(tracer->child_signals);
	for (;;) {
		if (poll(sources, G_N_ELEMENTS(sources), cpu_choice_free_reader(&tracer->cpus)) <=
		    0)
			continue;
		/* Polling a perf buffer resets its readiness, so any wake-up reads it. */
		serve_requests(tracer);
		if (sources[1].revents && !make_call(tracer))
			break;
		if (sources[2].revents && !eventfd_read(tracer->child_signals, &(eventfd_t){ 0 }))
			while (loader_steps_take(&tracer->steps))
				serve_requests(tracer);
	}
	child_signals_divert(-1);
	child_signals_pass_on();
	cpu_choice_stop(&tracer->cpus);
	return NULL;
}

struct error *ptrace_thread_start(const struct programs *programs, bool seizes_children,
				  struct ptrace_thread **out)
{
	struct ptrace_thread *tracer = *out = g_new0(struct ptrace_thread, 1);

	tracer->control = programs->control;
	tracer->answers = g_array_new(FALSE, FALSE, sizeof(struct answer));
	cpu_choice_init(&tracer->cpus, programs);
	tracer->sockets[CALLER_END] = tracer->sockets[TRACER_END] = -1;
	tracer->child_signals = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	TRY(task_events_open(programs, READ_SEIZE_REQUESTS, &tracer->requests));
	if (tracer->child_signals < 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, tracer->sockets))
		return error_errno(errno, "cannot prepare to follow the command");
	tracer->thread = g_thread_try_new("heaptap-ptrace", serve, tracer, NULL);
	if (!tracer->thread)
		return error_hint(error_new("cannot start a thread to follow the command"),
				  "raise 'ulimit -u' or 'ulimit -v'");
	tracer->control->seize_scope = seizes_children ? SEIZE_TREE : SEIZE_COMMAND;
	return NULL;
}

void ptrace_thread_stop(struct ptrace_thread *tracer)
{
	tracer->control->seize_scope = SEIZE_NOTHING;
	shutdown(tracer->sockets[CALLER_END], SHUT_WR);
	if (tracer->thread)
		g_thread_join(tracer->thread);
	close_fd(&tracer->sockets[CALLER_END]);
	close_fd(&tracer->sockets[TRACER_END]);
	close_fd(&tracer->child_signals);
	task_events_close(tracer->requests);
	g_array_unref(tracer->answers);
	g_free(tracer);
}

/* Returns 0 or an errno. */
static int send_call(const struct ptrace_thread *tracer, struct ptrace_call call)
{
	const int fd = tracer->sockets[CALLER_END];
	int cause = 0;

	if (TEMP_FAILURE_RETRY(send(fd, &call, sizeof(call), MSG_NOSIGNAL)) < 0 ||
	    (call.wants_reply && TEMP_FAILURE_RETRY(recv(fd, &cause, sizeof(cause), 0)) < 0))
		return errno;
	return cause;
}

int ptrace_thread_seize(struct ptrace_thread *tracer, pid_t tid)
{
	return send_call(
		tracer, (struct ptrace_call){ PTRACE_SEIZE, tid, 0, OPTIONS, .wants_reply = true });
}

void ptrace_thread_resume(struct ptrace_thread *tracer, enum __ptrace_request how, pid_t tid,
			  int signal)
{
	send_call(tracer, (struct ptrace_call){ how, tid, 0, signal, .wants_reply = false });
}

void ptrace_thread_step(struct ptrace_thread *tracer, pid_t tid, int signal, uint64_t start,
			uint64_t end)
{
	send_call(tracer,
		  (struct ptrace_call){ PTRACE_SYSCALL, tid, 0, signal, false, start, end });
}

struct stopped_task {
	const struct ptrace_thread *tracer;
	pid_t tid;
};

static bool get_register_set(uint32_t set, struct iovec *vector, void *context)
{
	const struct stopped_task *task = context;

	return !send_call(task->tracer,
			  (struct ptrace_call){ PTRACE_GETREGSET, task->tid, set, (uintptr_t)vector,
						.wants_reply = true });
}

bool ptrace_thread_registers(struct ptrace_thread *tracer, pid_t tid,
			     struct thread_registers *registers)
{
	return thread_registers_read(registers, get_register_set,
				     &(struct stopped_task){ tracer, tid });
}

unsigned long ptrace_thread_event_message(struct ptrace_thread *tracer, pid_t tid)
{
	unsigned long message = 0;

	send_call(tracer, (struct ptrace_call){ PTRACE_GETEVENTMSG, tid, 0, (uintptr_t)&message,
						.wants_reply = true });
	return message;
}

struct __ptrace_syscall_info ptrace_thread_position(struct ptrace_thread *tracer, pid_t tid)
{
	struct __ptrace_syscall_info info = { 0 };

	send_call(tracer, (struct ptrace_call){ PTRACE_GET_SYSCALL_INFO, tid, sizeof(info),
						(uintptr_t)&info, .wants_reply = true });
	return info;
}
