#include "engine/bpf/inject/x86_64/pause.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/audit.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/ucontext.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/each.h"
#include "engine/bpf/inject/seccomp_filter.h"
#include "memory/threads/sample.h"
#include "target/maps.h"
#include "target/process.h"

#define STOP_PATIENCE_NS (200 * NS_PER_MS)
#define STRAGGLER_PATIENCE_NS (5 * NS_PER_S)
#define POLL_US 20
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
	    ptrace(PTRACE_GETREGS, thread->tid, NULL, &thread->registers))
		return THREAD_GONE;
	thread->stop = info.si_status;
	return THREAD_STOPPED;
}

bool paused_thread_await(struct paused_thread *thread)
{
	const uint64_t deadline_ns = clock_now_ns() + STRAGGLER_PATIENCE_NS;
	enum thread_state state;

	thread->stop = 0;
	while ((state = poll_thread(thread)) == THREAD_RUNS && clock_now_ns() < deadline_ns)
		g_usleep(POLL_US);
	return state == THREAD_STOPPED;
}

static bool may_call_restart_syscall(const struct paused_thread *thread)
{
	g_autoptr(GPtrArray) filters = NULL;
	const struct planned_call call = {
		.data = { SYS_restart_syscall, AUDIT_ARCH_X86_64, thread->registers.rip, { 0 } },
		.unknown_arguments = UINT8_MAX,
	};

	return !failed(seccomp_filters_read(thread->tid, &filters)) &&
	       seccomp_filters_allow(filters, &call);
}

/*
 * The stop makes epoll_wait() and a few others fail with EINTR, and others resume by a call that a
 * seccomp filter may forbid. Both kinds start again instead, unless a signal's handler runs.
 */
static void hide_interruption(struct paused_thread *thread)
{
	struct user_regs_struct *registers = &thread->registers;
	const int64_t call = (int64_t)registers->orig_rax, result = (int64_t)registers->rax;

	if (call < 0 || call == SYS_close)
		return;
	if (result == -EINTR ||
	    (result == RESTART_WHERE_STOPPED && !may_call_restart_syscall(thread))) {
		registers->rax = RESTART_UNLESS_HANDLED;
		ptrace(PTRACE_SETREGS, thread->tid, NULL, registers);
	}
}

/* The kernel writes this much to a pipe either whole or not at all. */
static bool is_atomic_write(pid_t tid, const uint64_t *arguments)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", tid, (int)arguments[0]);
	struct statx file;

	return arguments[2] <= PIPE_BUF &&
	       !statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &file) &&
	       S_ISFIFO(file.stx_mode);
}

/* Such a call would return early, with a part of its work done. */
static bool is_amid_transfer(pid_t tid)
{
	struct blocked_thread blocked;
	const uint64_t *arguments = blocked.arguments;

	if (!thread_is_blocked(tid, &blocked))
		return false;
	switch (blocked.call) {
	case SYS_write:
		return !is_atomic_write(tid, arguments);
	case SYS_writev:
	case SYS_pwritev2:
	case SYS_sendto:
	case SYS_sendmsg:
	case SYS_sendmmsg:
	case SYS_sendfile:
		return true;
	case SYS_recvfrom:
		return arguments[3] & MSG_WAITALL;
	case SYS_recvmsg:
		return arguments[2] & MSG_WAITALL;
	case SYS_recvmmsg:
		return !(arguments[3] & MSG_WAITFORONE);
	default:
		return false;
	}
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

/* Adds the threads that are new. Seizing does not disturb a thread. */
static struct error *seize_new_threads(struct pause *pause, GHashTable *known)
{
	g_autoptr(GArray) tids = process_threads(pause->pid);

	FOR_EACH(const pid_t, tid, tids) {
		const struct paused_thread thread = { .tid = *tid };

		if (!g_hash_table_add(known, GINT_TO_POINTER(*tid)))
			continue;

		const int cause =
			ptrace(PTRACE_SEIZE, *tid, NULL, PTRACE_O_TRACESYSGOOD) ? errno : 0;

		if (!cause)
			g_array_append_val(pause->threads, thread);
		else if (thread_has_memory(*tid))
			return cannot_seize(*tid, cause);
	}
	return NULL;
}

/* Drops the threads that have ended. Returns one that has not stopped in time, or 0. */
static pid_t await_stops(GArray *threads, uint64_t patience_ns, bool resumes_each)
{
	const uint64_t deadline_ns = clock_now_ns() + patience_ns;

	for (;; g_usleep(POLL_US)) {
		const bool is_late = clock_now_ns() > deadline_ns;
		pid_t running = 0;

		for (guint i = threads->len; i--;) {
			struct paused_thread *thread =
				&g_array_index(threads, struct paused_thread, i);
			const bool was_stopped = thread->stop;
			const enum thread_state state =
				was_stopped ? THREAD_STOPPED : poll_thread(thread);

			if (state == THREAD_STOPPED && !was_stopped)
				hide_interruption(thread);
			if (state == THREAD_STOPPED && resumes_each)
				ptrace(PTRACE_DETACH, thread->tid, NULL,
				       (long)(thread->stop < NSIG ? thread->stop : 0));
			if (state == THREAD_RUNS)
				running = thread->tid;
			else if (state == THREAD_GONE || resumes_each)
				g_array_remove_index_fast(threads, i);
		}
		if (!running || is_late)
			return running;
	}
}

static struct error *stop_threads(const struct pause *pause)
{
	FOR_EACH(const struct paused_thread, thread, pause->threads)
		if (!thread->stop)
			ptrace(PTRACE_INTERRUPT, thread->tid, NULL, NULL);

	const pid_t running = await_stops(pause->threads, STOP_PATIENCE_NS, false);

	return running ? try_later(error_new("its thread %d does not stop", running)) : NULL;
}

static struct error *check_transfers(const GArray *tids)
{
	FOR_EACH(const pid_t, tid, tids)
		if (is_amid_transfer(*tid))
			return try_later(
				error_new("its thread %d is blocked in a write or read that "
					  "a pause would cut short",
					  *tid));
	return NULL;
}

static struct error *stop_all(struct pause *pause)
{
	g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) first_tids = process_threads(pause->pid);
	struct process_status status;

	TRY(check_transfers(first_tids));
	TRY(seize_new_threads(pause, known));
	injection_step();
	/* A listing of threads skips some if others end meanwhile, so the last must find no change.
	 */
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

/* A thread that stops late may have been woken from a call, which must still be restarted. */
static void resume_all(const struct pause *pause)
{
	FOR_EACH(const struct paused_thread, thread, pause->threads)
		if (!thread->stop)
			ptrace(PTRACE_INTERRUPT, thread->tid, NULL, NULL);
	await_stops(pause->threads, STRAGGLER_PATIENCE_NS, true);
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
		stop_all(&request->pause) ?: request->work(&request->pause, request->context);

	resume_all(&request->pause);
	g_async_queue_push(request->done, request);
	return error;
}

struct error *pause_process(pid_t pid, int memory,
			    struct error *(*work)(struct pause *pause, void *context),
			    void *context)
{
	g_autoptr(GArray) threads = g_array_new(FALSE, FALSE, sizeof(struct paused_thread));
	g_autoptr(GAsyncQueue) done = g_async_queue_new();
	struct request request = { { pid, memory, threads }, work, context, done };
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

/*
 * A signal frame holds the interrupted code's sp, pc, flags and code segment, in that order. The
 * search follows a frame to another stack, since a handler may have a stack of its own.
 */
static bool has_signal_frame_in(const struct pause *pause, const GArray *mappings,
				const GArray *ranges, uint64_t sp, uint64_t *words)
{
	for (unsigned stacks = 0; sp && stacks < MAX_STACKS_PER_THREAD; stacks++) {
		const uint64_t start = sp & -sizeof(*words);
		const ssize_t size = pread(
			pause->memory, words,
			MIN(mapping_end(mappings, start) - start, MAX_STACK_BYTES), (off_t)start);

		sp = 0;
		for (ssize_t i = 0; i + REG_CSGSFS - REG_RSP < size / (ssize_t)sizeof(*words);
		     i++) {
			if ((uint16_t)words[i + REG_CSGSFS - REG_RSP] != USER_CODE_SEGMENT)
				continue;
			if (is_in_ranges(ranges, words[i + REG_RIP - REG_RSP]))
				return true;
			/* Bit 1 of the flags is always set, and so is bit 9 in a program. */
			if (!sp && words[i] - start >= (uint64_t)size &&
			    (words[i + REG_EFL - REG_RSP] & ~0x3ffdfdULL) == 0x202)
				sp = words[i];
		}
	}
	return false;
}

bool pause_finds_thread_in(const struct pause *pause, const GArray *mappings, const GArray *ranges)
{
	g_autofree uint64_t *words = g_malloc(MAX_STACK_BYTES);

	FOR_EACH(const struct paused_thread, thread, pause->threads)
		if (is_in_ranges(ranges, thread->registers.rip) ||
		    has_signal_frame_in(pause, mappings, ranges, thread->registers.rsp, words))
			return true;
	return false;
}
