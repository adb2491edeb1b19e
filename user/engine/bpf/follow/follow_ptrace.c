#include "engine/bpf/follow/follow_ptrace.h"

#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "target/pidfd.h"
#include "target/process.h"

#define STOPS_PER_TURN 64
#define READING_POLL_US 1000
#define EXIT_POLL_US 100
/* A killed thread that takes longer to stop is stuck in the kernel. */
#define EXIT_PATIENCE_NS (500 * NS_PER_MS)

struct error *ptrace_follower_start(struct ptrace_follower *self, struct started_command *command)
{
	struct tracees *tracees = self->tracees;

	TRY(ptrace_thread_start(tracees->programs, tracees->settings->follow_children,
				&self->tracer));

	const int cause = ptrace_thread_seize(self->tracer, command->pid);

	if (cause)
		log_notice(
			"cannot hold %s at its start (%s), so its first allocations may be missed",
			command->argv[0], strerror(cause));
	tracee_new(tracees, command->pid);
	slots_offer_spares(tracees->slots);
	return NULL;
}

static bool is_loading(const struct tracee *tracee)
{
	return tracee && tracee->image && state_of(tracee->image)->is_loading;
}

/* The libraries are all mapped, and the program's own code has made no system call yet. */
static void finish_loading(struct tracee *tracee)
{
	struct image_state *state = state_of(tracee->image);

	state->is_loading = false;
	tracee->attachment.copies_are_complete = true;
	/* glibc's loader has yet to announce the libraries that we have just seen. */
	if (state->slot && !state->needs_ptrace)
		state->slot->counts->loader_holds =
			state->allocators & 1U << ALLOCATOR_GLIBC && state->loader.object
				? HOLD_AFTER_NEXT
				: HOLD_ALWAYS;
}

/* The address is 0 if the process has been killed meanwhile. */
static bool has_left_loader(const struct image_state *state, uint64_t address)
{
	return address && (address < state->loader.start || address >= state->loader.end);
}

/* musl's loader is also its libc, so only the kind of a call tells that the program has begun. */
static bool is_musl_loading(struct image_state *state, const struct __ptrace_syscall_info *call)
{
	switch (call->entry.nr) {
#ifdef SYS_open
	case SYS_open:
#endif
	case SYS_openat:
		state->loader_has_file = true;
		return true;
	case SYS_close:
		state->loader_has_file = false;
		return true;
	case SYS_read:
		return state->loader_has_file;
#ifdef SYS_arch_prctl
	case SYS_arch_prctl:
	case SYS_readlink:
#endif
	case SYS_readlinkat:
	case SYS_set_tid_address:
	case SYS_brk:
	case SYS_mmap:
	case SYS_mprotect:
	case SYS_munmap:
	case SYS_madvise:
	case SYS_fcntl:
	case SYS_fstat:
	case SYS_statx:
	case SYS_pread64:
		return true;
	default:
		return false;
	}
}

static void on_loader_step(struct ptrace_follower *self, struct tracee *tracee)
{
	struct image_state *state = state_of(tracee->image);
	const struct __ptrace_syscall_info call = ptrace_thread_position(self->tracer, tracee->pid);

	if (call.op == PTRACE_SYSCALL_INFO_ENTRY &&
	    (has_left_loader(state, call.instruction_pointer) ||
	     (state->allocators & 1U << ALLOCATOR_MUSL && !is_musl_loading(state, &call))))
		finish_loading(tracee);
}

/* Whether the process has stopped on its way out of the call that created it. */
static bool is_newborn(pid_t pid)
{
	g_autofree char *call = NULL;

	if (failed(process_read(pid, "syscall", &call, NULL)))
		return false;

	const long number = strtol(call, NULL, 10);

#ifdef SYS_fork
	if (number == SYS_fork)
		return true;
#endif
	return number == SYS_clone || number == SYS_clone3;
}

/* NULL if the task's memory is gone. */
static struct image *image_of_task(const struct ptrace_follower *self, pid_t tid)
{
	struct process_status status;

	if (failed(process_read_status(tid, &status)) || !status.has_memory)
		return NULL;

	const struct tracee *tracee = tracees_find(self->tracees, status.pid);

	return tracee ? tracee->image : NULL;
}

/* At a process's first stop. The perf follower has started the image, unless events were lost. */
static struct tracee *on_arrival(struct ptrace_follower *self, pid_t pid, bool is_exec_stop)
{
	struct tracees *tracees = self->tracees;
	struct tracee *tracee = tracees_find(tracees, pid);
	const struct __ptrace_syscall_info position = ptrace_thread_position(self->tracer, pid);
	/* The ptrace thread may have come just too late for the stop that the exec itself makes. */
	const bool has_execed =
		is_exec_stop || position.stack_pointer == process_stat_field(pid, STAT_STACK_START);
	const enum origin origin = has_execed ? ORIGIN_EXEC : ORIGIN_FORK;

	if (!position.stack_pointer || (!tracee && !tracees->settings->follow_children))
		return NULL;
	if (!tracee && image_of_task(self, pid))
		return NULL; /* a thread that was stopped in the loader */
	tracee = tracee ?: tracee_new(tracees, pid);
	if (!tracee->image || (has_execed && tracee->is_held)) {
		tracee->is_held = true;
		error_log_debug(image_start_as_found(tracees, tracee, origin, NULL, true));
	} else if (tracee->image->process->origin != origin || !(has_execed || is_newborn(pid)) ||
		   !image_count_from_start(tracees, tracee)) {
		return NULL;
	}
	state_of(tracee->image)->is_loading = has_execed;
	tracee->attachment.copies_are_complete = !has_execed;
	if (has_execed && has_left_loader(state_of(tracee->image), position.instruction_pointer))
		finish_loading(tracee);
	return tracee;
}

static bool is_being_read(const struct ptrace_follower *self, pid_t tid)
{
	const struct image *image = image_of_task(self, tid);

	return image && image->is_being_read;
}

static void on_ending(struct ptrace_follower *self, struct image *image, int wait_status)
{
	if (state_of(image)->slot)
		state_of(image)->slot->counts->was_held_at_exit = true;
	if (wait_status != NO_STATUS)
		process_set_ending(image->process, wait_status);
	self->before_exit(image, self->context);
}

/* Waits for the thread's own exit stop. Returns its exit status, or NO_STATUS. */
static int sample_exiting(struct ptrace_follower *self, pid_t tid, uint64_t deadline_ns,
			  GArray *samples)
{
	struct thread_sample sample = { .tid = tid };
	struct thread_registers registers = { 0 };
	struct blocked_thread blocked;

	registers.is_in_call = NATIVE_MACHINE == EM_AARCH64 && thread_is_blocked(tid, &blocked) &&
			       blocked.call >= 0;
	while (!ptrace_thread_registers(self->tracer, tid, &registers)) {
		if (!thread_has_memory(tid) || clock_now_ns() > deadline_ns)
			return NO_STATUS;
		g_usleep(EXIT_POLL_US);
	}
	thread_sample_set_registers(&sample, NATIVE_MACHINE, &registers);
	g_array_append_val(samples, sample);
	return (int)ptrace_thread_event_message(self->tracer, tid);
}

/* At the first of a process's exit stops. Returns the process's exit status, or NO_STATUS. */
static int sample_all_exiting(struct ptrace_follower *self, struct image *image)
{
	const uint64_t deadline_ns = clock_now_ns() + EXIT_PATIENCE_NS;
	g_autoptr(GArray) tids = process_threads(image->process->pid);
	int wait_status = NO_STATUS;

	image->exiting_threads = g_array_new(false, false, sizeof(struct thread_sample));
	/* A thread that was just then ending by itself has the status 0. */
	FOR_EACH(const pid_t, tid, tids) {
		const int own_status =
			sample_exiting(self, *tid, deadline_ns, image->exiting_threads);

		wait_status = MAX(wait_status, own_status);
	}
	return wait_status;
}

/* An exec ends the other threads, and one of those may have been stopped in the loader. */
static bool is_in_exec(pid_t pid)
{
	g_autoptr(GArray) tids = process_threads(pid);
	struct blocked_thread blocked;

	FOR_EACH(const pid_t, tid, tids)
		if (thread_is_blocked(*tid, &blocked) &&
		    (blocked.call == SYS_execve || blocked.call == SYS_execveat))
			return true;
	return false;
}

static void on_exit_stop(struct ptrace_follower *self, pid_t tid)
{
	struct image *image = image_of_task(self, tid);

	if (image && !image->exiting_threads && !is_in_exec(image->process->pid))
		on_ending(self, image, sample_all_exiting(self, image));
	if (image && image->is_being_read)
		g_queue_push_tail(&self->exiting, GINT_TO_POINTER(tid));
	else
		ptrace_thread_resume(self->tracer, PTRACE_DETACH, tid, 0);
}

static void serve_exiting(struct ptrace_follower *self)
{
	for (guint left = self->exiting.length; left; left--) {
		void *tid = g_queue_pop_head(&self->exiting);

		if (is_being_read(self, GPOINTER_TO_INT(tid)))
			g_queue_push_tail(&self->exiting, tid);
		else
			ptrace_thread_resume(self->tracer, PTRACE_DETACH, GPOINTER_TO_INT(tid), 0);
	}
}

static void on_death(struct ptrace_follower *self, pid_t pid, int status)
{
	struct tracee *tracee = tracees_find(self->tracees, pid);

	command_note_status(self->tracees->settings->command, pid, status);
	if (!tracee || !tracee_is_dead(tracee))
		return;
	if (tracee->image && tracee->image->process->ending != ENDING_OUT_OF_MEMORY)
		process_set_ending(tracee->image->process, status);
	tracee_remove(self->tracees, tracee);
}

static void step_loader(struct ptrace_follower *self, pid_t tid, const struct image_state *state,
			int signal)
{
	const bool needs_every_call = state->allocators & 1U << ALLOCATOR_MUSL;

	ptrace_thread_step(self->tracer, tid, signal, state->loader.start,
			   needs_every_call ? 0 : state->loader.end);
}

static void on_stop(struct ptrace_follower *self, pid_t tid, int status)
{
	const int event = status >> 16;
	struct tracee *tracee = tracees_find(self->tracees, tid);
	const struct started_command *command = self->tracees->settings->command;
	const bool awaits_exec =
		tid == command->pid && !command->has_ended && tracee && !tracee->image;
	enum __ptrace_request next = PTRACE_CONT;

	if (event == PTRACE_EVENT_EXEC ||
	    (event == PTRACE_EVENT_STOP && !is_loading(tracee) && !awaits_exec))
		tracee = on_arrival(self, tid, event == PTRACE_EVENT_EXEC);
	else if (WSTOPSIG(status) == SYSCALL_STOP && is_loading(tracee))
		on_loader_step(self, tracee);

	if (!(is_loading(tracee) || (awaits_exec && event != PTRACE_EVENT_EXEC)))
		next = PTRACE_DETACH;
	else if (event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP)
		next = PTRACE_LISTEN; /* a stop by job control must last */
	else if (is_loading(tracee))
		next = PTRACE_SYSCALL;
	if (next == PTRACE_SYSCALL)
		step_loader(self, tid, state_of(tracee->image), stop_pending_signal(status));
	else
		ptrace_thread_resume(self->tracer, next, tid, stop_pending_signal(status));
}

static void serve_dying(struct ptrace_follower *self)
{
	GQueue *dying = &self->tracees->dying;

	/* A thread's probe is not answered for as long as the thread is in the queue. */
	for (guint left = dying->length; left; left--) {
		const pid_t tid = GPOINTER_TO_INT(g_queue_peek_head(dying));
		struct image *image = image_of_task(self, tid);

		if (image)
			on_ending(self, image, (int)process_stat_field(tid, STAT_EXIT_STATUS));
		/* Not for long: the probe soon lets the thread die, which ends the reading. */
		while (is_being_read(self, tid))
			g_usleep(READING_POLL_US);
		g_queue_pop_head(dying);
	}
}

bool ptrace_follower_serve(struct ptrace_follower *self)
{
	serve_dying(self);
	serve_exiting(self);
	for (int turn = 0; turn < STOPS_PER_TURN; turn++) {
		int status;
		const pid_t tid = waitpid(-1, &status, WNOHANG | __WALL);

		if (tid <= 0)
			return false;
		self->read_task_events(self->context);
		if (status >> 16 == PTRACE_EVENT_EXIT)
			on_exit_stop(self, tid);
		else if (WIFSTOPPED(status))
			on_stop(self, tid, status);
		else
			on_death(self, tid, status);
	}
	return true;
}

void ptrace_follower_release(struct ptrace_follower *self)
{
	g_clear_pointer(&self->tracer, ptrace_thread_stop);
	g_queue_clear(&self->exiting);
}
