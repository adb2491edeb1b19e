/*
 * A thread of our own seizes the target's threads, and lets them go by exiting. The kernel then
 * does what it would do if heaptap were killed: it detaches them all, with any signal that they
 * stopped for. We never wait() for them, which would take that signal, or an exit status, for
 * ourselves.
 */
#include "memory/threads/stop.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/each.h"
#include "memory/threads/interruption.h"
#include "target/process.h"

/* A thread that takes longer is stuck in the kernel, and will stop before it leaves. */
#define PATIENCE_NS (2 * NS_PER_S)
#define POLL_US 50

struct held_thread {
	bool was_in_call;
	struct blocked_thread call;
	bool has_registers;
	struct thread_registers registers;
};

struct process_stop {
	pid_t pid;
	GHashTable *threads; /* struct held_thread, by tid */
	GThread *tracer;
	pid_t tracer_tid;
	sem_t has_stopped, may_end;
	struct error *error;
};

static void restart_call(pid_t tid, const struct held_thread *thread)
{
	struct user_regs_struct registers;
	struct iovec vector = { &registers, sizeof(registers) };

	if (!ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &vector) &&
	    vector.iov_len == sizeof(registers) &&
	    interruption_undo(thread->was_in_call ? &thread->call : NULL, &registers))
		ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &vector);
}

static bool get_register_set(uint32_t set, struct iovec *vector, void *tid)
{
	return !ptrace(PTRACE_GETREGSET, *(const pid_t *)tid, (uintptr_t)set, vector);
}

/* Returns false if the thread has yet to stop. */
static bool take_stop(pid_t tid, struct held_thread *thread)
{
	siginfo_t cause;

	if (ptrace(PTRACE_GETSIGINFO, tid, 0, &cause))
		return !thread_has_memory(tid);
	if (cause.si_code == (SIGTRAP | PTRACE_EVENT_STOP << 8))
		restart_call(tid, thread);
	thread->registers.is_in_call = thread->was_in_call;
	thread->has_registers = thread_registers_read(&thread->registers, get_register_set, &tid);
	return true;
}

/* NULL if the thread needs no stop of ours. */
static struct error *seize_error(pid_t pid, pid_t tid, int cause)
{
	struct process_status status, tracer;

	if (cause == ESRCH || !thread_has_memory(tid) || failed(process_read_status(tid, &status)))
		return NULL;
	if (!status.tracer || failed(process_read_status(status.tracer, &tracer)))
		return error_hint(error_errno(cause, "cannot stop pid %d", pid),
				  "run heaptap as root");
	if (tracer.pid == getpid())
		return NULL;
	return error_hint(error_new("cannot stop pid %d: pid %d is tracing it", pid, tracer.pid),
			  "end that debugger, or leave out --stop");
}

/* Adds the threads that were not known yet to `stopping`. */
static void interrupt_new_threads(struct process_stop *stop, GArray *stopping)
{
	g_autoptr(GArray) tids = process_threads(stop->pid);

	FOR_EACH(const pid_t, tid, tids) {
		if (stop->error || g_hash_table_contains(stop->threads, GINT_TO_POINTER(*tid)))
			continue;

		struct held_thread *thread = g_new0(struct held_thread, 1);

		g_hash_table_insert(stop->threads, GINT_TO_POINTER(*tid), thread);
		thread->was_in_call =
			thread_is_blocked(*tid, &thread->call) && thread->call.call >= 0;
		if (ptrace(PTRACE_SEIZE, *tid, 0, 0) || ptrace(PTRACE_INTERRUPT, *tid, 0, 0))
			stop->error = seize_error(stop->pid, *tid, errno);
		else
			g_array_append_val(stopping, *tid);
	}
}

static void await_stops(struct process_stop *stop, GArray *stopping)
{
	const uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;

	while (stopping->len && clock_now_ns() < deadline_ns) {
		g_usleep(POLL_US);
		for (guint i = stopping->len; i--;) {
			const pid_t tid = g_array_index(stopping, pid_t, i);

			if (take_stop(tid,
				      g_hash_table_lookup(stop->threads, GINT_TO_POINTER(tid))))
				g_array_remove_index_fast(stopping, i);
		}
	}
}

static void *hold_threads(void *context)
{
	struct process_stop *stop = context;
	g_autoptr(GArray) stopping = g_array_new(false, false, sizeof(pid_t));
	guint known;

	stop->tracer_tid = gettid();
	do {
		known = g_hash_table_size(stop->threads);
		interrupt_new_threads(stop, stopping);
		await_stops(stop, stopping);
	} while (g_hash_table_size(stop->threads) > known);
	sem_post(&stop->has_stopped);
	TEMP_FAILURE_RETRY(sem_wait(&stop->may_end));
	return NULL;
}

struct error *process_stop_begin(pid_t pid, struct process_stop **out)
{
	struct process_stop *stop = g_new0(struct process_stop, 1);

	stop->pid = pid;
	stop->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	sem_init(&stop->has_stopped, 0, 0);
	sem_init(&stop->may_end, 0, 0);
	stop->tracer = g_thread_try_new("heaptap-stop", hold_threads, stop, NULL);
	if (stop->tracer)
		TEMP_FAILURE_RETRY(sem_wait(&stop->has_stopped));
	else
		stop->error = error_hint(error_new("cannot start a thread to stop the process"),
					 "raise 'ulimit -u' or 'ulimit -v'");

	struct error *error = stop->error;

	if (error)
		process_stop_end(stop);
	else
		*out = stop;
	return error;
}

void process_stop_end(struct process_stop *stop)
{
	if (!stop)
		return;
	sem_post(&stop->may_end);
	if (stop->tracer) {
		g_thread_join(stop->tracer);
		/* The join returns a moment before the kernel detaches. */
		while (!tgkill(getpid(), stop->tracer_tid, 0))
			g_usleep(POLL_US);
	}
	g_hash_table_unref(stop->threads);
	g_free(stop);
}

const struct thread_registers *process_stop_registers(const struct process_stop *stop, pid_t tid)
{
	const struct held_thread *thread = g_hash_table_lookup(stop->threads, GINT_TO_POINTER(tid));

	return thread && thread->has_registers ? &thread->registers : NULL;
}
