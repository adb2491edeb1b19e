#include "engine/bpf/inject/pause.h"

#include <errno.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/each.h"
#include "base/log.h"
#include "engine/bpf/inject/machine.h"
#include "engine/bpf/inject/transfers.h"

#define SYSCALL_STOP (SIGTRAP | 0x80)
#define STOP_PATIENCE_NS (200 * NS_PER_MS)
#define STRAGGLER_PATIENCE_NS (5 * NS_PER_S)
#define POLL_US 20
/* A thread needs a CPU for at least this long to stop, and polling must not keep it from one. */
#define STOPPING_US 2
#define REAPING_US 5000
/* A thread's stack may be a piece of a much larger mapping. */
#define MAX_STACK_BYTES (1024 * 1024)
#define MAX_STACKS_PER_THREAD 4

void injection_step(void)
{
	static unsigned steps;
	const char *fatal_step = getenv("HEAPTAP_KILL_AT_STEP");

	if (fatal_step && ++steps == strtoul(fatal_step, NULL, 10))
		kill(getpid(), SIGKILL);
}

bool paused_thread_is_interrupted(const struct paused_thread *thread)
{
	return thread->stop == (SIGTRAP | PTRACE_EVENT_STOP << 8);
}

enum thread_state {
	THREAD_RUNS,
	THREAD_STOPPED,
	THREAD_GONE,
};

/* With WNOWAIT, a signal that stopped the thread is still delivered if heaptap dies. */
static enum thread_state poll_thread(struct paused_thread *thread)
{
	siginfo_t info = { 0 };

	if (waitid(P_PID, thread->tid, &info, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL))
		return THREAD_GONE;
	if (!info.si_pid)
		return THREAD_RUNS;
	if (info.si_code != CLD_TRAPPED ||
	    ptrace(PTRACE_GETREGSET, thread->tid, NT_PRSTATUS,
		   &(struct iovec){ &thread->registers, sizeof(thread->registers) }))
		return THREAD_GONE;
	thread->stop = info.si_status;
	return THREAD_STOPPED;
}

bool paused_thread_step(struct paused_thread *thread, int request)
{
	const uint64_t deadline_ns = clock_now_ns() + STRAGGLER_PATIENCE_NS;

	if (ptrace(request, thread->tid, NULL, NULL))
		return false;
	thread->stop = 0;
	while (poll_thread(thread) == THREAD_RUNS && clock_now_ns() < deadline_ns)
		g_usleep(POLL_US);
	return thread->stop == SYSCALL_STOP;
}

bool paused_thread_set_registers(struct paused_thread *thread,
				 const struct user_regs_struct *registers)
{
	thread->registers = *registers;
	return !ptrace(PTRACE_SETREGSET, thread->tid, NT_PRSTATUS,
		       &(struct iovec){ &thread->registers, sizeof(thread->registers) });
}

static struct error *try_later(struct error *error)
{
	error->errnum = EAGAIN;
	return error;
}

struct error *pause_check_tracer(const struct process_status *status)
{
	return status->tracer
		       ? try_later(error_hint(error_new("pid %d is debugging it", status->tracer),
					      "detach the debugger first"))
		       : NULL;
}

static struct error *cannot_seize(pid_t tid, int cause)
{
	struct process_status status;

	if (!failed(process_read_status(tid, &status)))
		TRY(pause_check_tracer(&status));
	return error_errno(cause, "ptrace is not allowed");
}

/* Seizing does not disturb a thread. */
static struct error *seize(struct pause *pause, pid_t tid)
{
	const struct paused_thread thread = { .tid = tid };
	const int cause = ptrace(PTRACE_SEIZE, tid, NULL, PTRACE_O_TRACESYSGOOD) ? errno : 0;

	if (!cause)
		g_array_append_val(pause->threads, thread);
	return cause && thread_has_memory(tid) ? cannot_seize(tid, cause) : NULL;
}

static struct error *seize_new_threads(struct pause *pause, GHashTable *known)
{
	g_autoptr(GArray) tids = process_threads(pause->pid);

	FOR_EACH(const pid_t, tid, tids)
		if (g_hash_table_add(known, GINT_TO_POINTER(*tid)))
			TRY(seize(pause, *tid));
	return NULL;
}

/* Drops the threads that have ended. Returns one that has not stopped in time, or 0. */
static pid_t await_stops(GArray *threads, uint64_t patience_ns, bool resumes_each)
{
	const uint64_t deadline_ns = clock_now_ns() + patience_ns;

	for (;;) {
		const bool is_late = clock_now_ns() > deadline_ns;
		pid_t running = 0;
		gulong wait_us = POLL_US;

		for (guint i = threads->len; i--;) {
			struct paused_thread *thread =
				&g_array_index(threads, struct paused_thread, i);
			const bool was_stopped = thread->stop;
			const enum thread_state state =
				was_stopped ? THREAD_STOPPED : poll_thread(thread);

			if (state == THREAD_STOPPED && !was_stopped)
				machine_after_stop(thread);
			if (state == THREAD_STOPPED && resumes_each)
				ptrace(PTRACE_DETACH, thread->tid, NULL,
				       (long)(thread->stop < NSIG ? thread->stop : 0));
			wait_us += state == THREAD_RUNS ? STOPPING_US : 0;
			if (state == THREAD_RUNS)
				running = thread->tid;
			else if (state == THREAD_GONE || resumes_each)
				g_array_remove_index_fast(threads, i);
		}
		if (!running || is_late)
			return running;
		g_usleep(wait_us);
	}
}

static void interrupt_threads(const struct pause *pause)
{
	FOR_EACH(struct paused_thread, thread, pause->threads) {
		if (thread->stop || thread->is_asked_to_stop)
			continue;
		machine_before_stop(thread);
		thread->is_asked_to_stop = true;
		ptrace(PTRACE_INTERRUPT, thread->tid, NULL, NULL);
	}
}

static struct error *stop_threads(struct pause *pause)
{
	pause->start_ns = pause->start_ns ?: clock_now_ns();
	interrupt_threads(pause);

	const pid_t running = await_stops(pause->threads, STOP_PATIENCE_NS, false);

	return running ? try_later(error_new("its thread %d does not stop", running)) : NULL;
}

static struct error *stop_one(struct pause *pause)
{
	TRY(seize(pause, process_live_thread(pause->pid)));
	return stop_threads(pause);
}

static struct error *stop_all(struct pause *pause)
{
	g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL);
	struct process_status status;

	TRY(seize_new_threads(pause, known));
	injection_step();
	/* A listing skips threads if others end meanwhile, so the last must find no change. */
	for (guint listed = 0; listed < g_hash_table_size(known);) {
		listed = g_hash_table_size(known);
		TRY(stop_threads(pause));
		TRY(seize_new_threads(pause, known));
	}
	if (!pause->threads->len)
		return error_errno(ESRCH, "it has ended");
	TRY(process_read_status(pause->pid, &status));

	g_autoptr(GArray) tids = process_threads(pause->pid);

	FOR_EACH(const pid_t, tid, tids)
		if (!g_hash_table_contains(known, GINT_TO_POINTER(*tid)) ||
		    status.threads != tids->len)
			return try_later(error_new("its threads keep changing"));
	injection_step();
	return NULL;
}

static int newest_first(const void *one, const void *other)
{
	return ((const struct paused_thread *)other)->tid -
	       ((const struct paused_thread *)one)->tid;
}

/* A thread that stops late may have been woken from a call, which must still be restarted. */
static void resume_all(const struct pause *pause)
{
	const guint count = pause->threads->len;

	interrupt_threads(pause);
	/*
	 * A signal that the process ignores still wakes some thread if it is sent to a traced one.
	 * Most are sent to the oldest, which therefore goes first, from the array's end.
	 */
	g_array_sort(pause->threads, newest_first);
	await_stops(pause->threads, STRAGGLER_PATIENCE_NS, true);
	if (pause->start_ns)
		log_debug("paused %u threads of pid %d for %.3f ms", count, pause->pid,
			  (double)(clock_now_ns() - pause->start_ns) / NS_PER_MS);
}

/* An exec waits until the tracer has reaped the other threads, and blocks the tracer meanwhile. */
static void reap_ended_threads(pid_t pid)
{
	g_autoptr(GArray) tids = process_threads(pid);

	FOR_EACH(const pid_t, tid, tids) {
		siginfo_t info = { 0 };

		if (*tid != pid &&
		    !waitid(P_PID, *tid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) &&
		    info.si_pid && info.si_code != CLD_TRAPPED)
			waitid(P_PID, *tid, &info, WEXITED | WNOHANG | __WALL);
	}
}

struct request {
	struct pause pause;
	enum pause_scope scope;
	struct error *(*work)(struct pause *pause, void *context);
	void *context;
	GAsyncQueue *done;
};

/* Only the end of its tracer releases a thread that has not stopped, hence a thread of our own. */
static void *run_request(void *data)
{
	struct request *request = data;
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	/* The target waits for this thread, so nothing else should come first. */
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 });
	prctl(PR_SET_TIMERSLACK, 1);

	struct error *error =
		(request->scope == PAUSE_ALL_THREADS ? stop_all : stop_one)(&request->pause)
			?: request->work(&request->pause, request->context);

	resume_all(&request->pause);
	g_async_queue_push(request->done, request);
	return error;
}

struct error *pause_process(pid_t pid, int memory, enum pause_scope scope,
			    struct error *(*work)(struct pause *pause, void *context),
			    void *context)
{
	g_autoptr(GArray) threads = g_array_new(FALSE, FALSE, sizeof(struct paused_thread));
	g_autoptr(GAsyncQueue) done = g_async_queue_new();
	struct request request = { { pid, memory, threads, 0 }, scope, work, context, done };

	TRY(transfers_await_end(pid));

	GThread *tracer = g_thread_try_new("heaptap-inject", run_request, &request, NULL);

	if (!tracer)
		return error_new("heaptap cannot start a thread");
	while (!g_async_queue_timeout_pop(done, REAPING_US))
		reap_ended_threads(pid);
	return g_thread_join(tracer);
}

static bool is_in_ranges(const GArray *ranges, uint64_t address)
{
	FOR_EACH(const struct code_range, range, ranges)
		if (address >= range->start && address < range->end)
			return true;
	return false;
}

static uint64_t mapping_end(const GArray *mappings, uint64_t address)
{
	FOR_EACH(const struct mapping, mapping, mappings)
		if (address >= mapping->start && address < mapping->end)
			return mapping->end;
	return UINT64_MAX;
}

/* The search follows a frame to another stack, since a handler may have a stack of its own. */
static bool has_signal_frame_in(const struct pause *pause, const GArray *mappings,
				const GArray *ranges, uint64_t sp, uint64_t *words)
{
	for (unsigned stacks = 0; sp && stacks < MAX_STACKS_PER_THREAD; stacks++) {
		const uint64_t start = sp & -sizeof(*words);
		const ssize_t size = pread(
			pause->memory, words,
			MIN(mapping_end(mappings, start) - start, MAX_STACK_BYTES), (off_t)start);

		sp = 0;
		for (ssize_t i = 0; i + SIGNAL_FRAME_WORDS <= size / (ssize_t)sizeof(*words); i++) {
			if (!machine_is_signal_frame(&words[i]))
				continue;
			if (is_in_ranges(ranges, words[i + 1]))
				return true;
			if (!sp && words[i] - start >= (uint64_t)size)
				sp = words[i];
		}
	}
	return false;
}

bool pause_finds_thread_in(const struct pause *pause, const GArray *mappings, const GArray *ranges)
{
	g_autofree uint64_t *words = g_malloc(MAX_STACK_BYTES);

	FOR_EACH(const struct paused_thread, thread, pause->threads)
		if (is_in_ranges(ranges, PC_OF(thread->registers)) ||
		    has_signal_frame_in(pause, mappings, ranges, SP_OF(thread->registers), words))
			return true;
	return false;
}
