#include "engine/bpf/holder.h"

#include <errno.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "target/process.h"

#define OPTIONS                                                                                \
	(PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | \
	 PTRACE_O_TRACEEXIT | PTRACE_O_TRACESYSGOOD)
#define THREAD_START_FRAME_BYTES 16
#define STOPS_PER_TURN 64
#define RELEASE_PATIENCE_NS NS_PER_S
/* musl's loader is also its libc, so its system calls never end: stop once no library comes. */
#define STEPS_AFTER_LIBRARY 256

static struct tracee *task_owner(const struct holder *holder, pid_t tid)
{
	return g_hash_table_lookup(holder->tasks, GINT_TO_POINTER(tid));
}

static void add_task(struct holder *holder, struct tracee *tracee, pid_t tid)
{
	g_hash_table_insert(holder->tasks, GINT_TO_POINTER(tid), tracee);
	tracee->running_threads++;
}

static gboolean belongs_to(gpointer tid, gpointer owner, gpointer tracee)
{
	(void)tid;
	return owner == tracee;
}

static void forget_tasks(struct holder *holder, struct tracee *tracee)
{
	g_hash_table_foreach_remove(holder->tasks, belongs_to, tracee);
	tracee->running_threads = 0;
}

void holder_seize(struct holder *holder, struct started_command *command)
{
	const bool is_held = !ptrace(PTRACE_SEIZE, command->pid, 0, OPTIONS);

	if (!is_held)
		log_notice(
			"cannot hold %s at its start (%s), so its first allocations may be missed",
			command->argv[0], strerror(errno));

	struct tracee *tracee = tracee_new(holder->tracees, command->pid, is_held);

	holder->tasks = g_hash_table_new(NULL, NULL);
	if (is_held)
		add_task(holder, tracee, command->pid);
	else
		slots_offer_spares(holder->tracees->slots);
}

/*
 * A new task and its creator both stop, in either order; the first stop leads here, so the creator
 * has not run on. Returns NULL for a task that we do not follow.
 */
static struct tracee *adopt(struct holder *holder, pid_t tid, bool by_vfork)
{
	struct tracees *tracees = holder->tracees;
	struct process_status status;

	if (failed(process_read_status(tid, &status)) || !status.tracer || !status.has_memory)
		return NULL;

	struct tracee *tracee = status.pid == tid ? NULL : tracees_find(tracees, status.pid);

	if (status.pid == tid && tracees->settings->follow_children) {
		const struct tracee *parent = tracees_find(tracees, status.parent);

		holder->read_notices(holder->context);
		tracee = tracee_new(tracees, tid, true);
		if (!shares_memory(process_live_thread(status.parent), tid, by_vfork))
			failed(image_start_as_found(tracees, tracee, ORIGIN_FORK,
						    parent ? parent->image : NULL, true));
	}
	if (!tracee || !tracee->is_held)
		return NULL;
	add_task(holder, tracee, tid);
	return tracee;
}

static unsigned long event_message(pid_t tid)
{
	unsigned long message = 0;

	ptrace(PTRACE_GETEVENTMSG, tid, 0, &message);
	return message;
}

static void on_clone(struct holder *holder, pid_t tid, bool is_vfork)
{
	const pid_t child = (pid_t)event_message(tid);

	if (child && !tracees_find(holder->tracees, child) && !task_owner(holder, child))
		adopt(holder, child, is_vfork);
}

/* Its libraries are all there, and no code of its own has made a system call yet. */
static void finish_loading(struct holder *holder, struct tracee *tracee)
{
	struct image_state *state = tracee->image->engine_state;

	tracee->loader_steps = 0;
	state->is_loading = false;
	if (state->needs_ptrace && tracee->running_threads == 1) {
		forget_tasks(holder, tracee);
		tracee_let_go(holder->tracees, tracee);
		slots_offer_spares(holder->tracees->slots);
	} else if (state->slot) {
		/* glibc's loader has yet to announce the libraries that we have just seen. */
		state->slot->counts->loader_holds =
			state->allocators & 1U << ALLOCATOR_GLIBC && state->loader.object
				? HOLD_AFTER_NEXT
				: HOLD_ALWAYS;
	}
}

/* Zeros if the task is gone. */
static struct __ptrace_syscall_info position_of(pid_t tid)
{
	struct __ptrace_syscall_info info = { 0 };

	ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof(info), &info);
	return info;
}

/* One that has been killed meanwhile has not. */
static bool has_left_loader(const struct tracee *tracee)
{
	const struct code_mapping *loader = &state_of(tracee->image)->loader;
	const uint64_t address = position_of(tracee->pid).instruction_pointer;

	return address && (address < loader->start || address >= loader->end);
}

static void on_exec(struct holder *holder, struct tracee *tracee)
{
	/* The other threads are gone, and the one that is left has taken the process's id. */
	forget_tasks(holder, tracee);
	add_task(holder, tracee, tracee->pid);
	holder->read_notices(holder->context);
	failed(image_start_as_found(holder->tracees, tracee, ORIGIN_EXEC, NULL, true));
	state_of(tracee->image)->is_loading = true;
	tracee->loader_steps = STEPS_AFTER_LIBRARY;
	if (has_left_loader(tracee))
		finish_loading(holder, tracee);
}

static void on_loader_step(struct holder *holder, struct tracee *tracee)
{
	const struct image_state *state = tracee->image->engine_state;
	const uint64_t mappings = state->code_mappings;

	holder->read_notices(holder->context);
	if (state->code_mappings != mappings)
		tracee->loader_steps = STEPS_AFTER_LIBRARY;
	else if (state->allocators & 1U << ALLOCATOR_MUSL)
		tracee->loader_steps--;
	if (!tracee->loader_steps || has_left_loader(tracee))
		finish_loading(holder, tracee);
}

static void on_exit_stop(struct holder *holder, struct tracee *tracee, pid_t tid)
{
	g_hash_table_add(tracee->cover.leaving, GINT_TO_POINTER(tid));
	if (--tracee->running_threads) {
		image_lose_thread(holder->tracees, tracee, tid);
	} else if (tracee->image) {
		process_set_ending(tracee->image->process, (int)event_message(tid));
		holder->before_exit(tracee->image, holder->context);
	}
}

static void on_death(struct holder *holder, pid_t tid, int status)
{
	struct tracee *tracee = task_owner(holder, tid) ?: tracees_find(holder->tracees, tid);

	command_note_status(holder->tracees->settings->command, tid, status);
	if (!tracee)
		return;
	if (tid != tracee->pid) {
		g_hash_table_remove(holder->tasks, GINT_TO_POINTER(tid));
		if (!g_hash_table_remove(tracee->cover.leaving, GINT_TO_POINTER(tid)))
			tracee->running_threads--;
		return;
	}
	/* The leader is reported last. */
	holder->read_notices(holder->context);
	if (tracee->image && tracee->image->process->ending != ENDING_OUT_OF_MEMORY)
		process_set_ending(tracee->image->process, status);
	forget_tasks(holder, tracee);
	tracee_remove(holder->tracees, tracee);
}

static bool is_clone_stop(int status)
{
	const int event = status >> 16;

	return event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK ||
	       event == PTRACE_EVENT_CLONE;
}

static void on_stop(struct holder *holder, pid_t tid, int status)
{
	const int event = status >> 16;
	struct tracee *tracee = task_owner(holder, tid) ?: adopt(holder, tid, false);
	enum __ptrace_request next = PTRACE_CONT;

	if (!tracee)
		;
	else if (is_clone_stop(status))
		on_clone(holder, tid, event == PTRACE_EVENT_VFORK);
	else if (event == PTRACE_EVENT_EXEC)
		on_exec(holder, tracee);
	else if (event == PTRACE_EVENT_EXIT)
		on_exit_stop(holder, tracee, tid);
	else if (WSTOPSIG(status) == SYSCALL_STOP && tracee->loader_steps)
		on_loader_step(holder, tracee);
	else if (event == PTRACE_EVENT_STOP && WSTOPSIG(status) == SIGTRAP && tid != tracee->pid &&
		 !thread_descriptor(tid)) /* a thread that has yet to run */
		image_expect_stack(holder->tracees, tracee->image,
				   position_of(tid).stack_pointer + THREAD_START_FRAME_BYTES);

	if (!tracee || !tracee->is_held)
		next = PTRACE_DETACH;
	else if (event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP)
		next = PTRACE_LISTEN; /* job control has stopped it, and it must stay so */
	else if (tracee->loader_steps && tid == tracee->pid)
		next = PTRACE_SYSCALL;
	ptrace(next, tid, 0, stop_pending_signal(status));
}

bool holder_serve(struct holder *holder)
{
	for (int turn = 0; turn < STOPS_PER_TURN; turn++) {
		int status;
		const pid_t tid = waitpid(-1, &status, WNOHANG | __WALL);

		if (tid <= 0)
			return false;
		if (WIFSTOPPED(status))
			on_stop(holder, tid, status);
		else
			on_death(holder, tid, status);
	}
	return true;
}

static gboolean cannot_interrupt(gpointer tid, gpointer tracee, gpointer unused)
{
	(void)unused;
	/* A leader that has exited will not stop again. */
	return ptrace(PTRACE_INTERRUPT, GPOINTER_TO_INT(tid), 0, 0) ||
	       g_hash_table_contains(((struct tracee *)tracee)->cover.leaving, tid);
}

void holder_release(struct holder *holder)
{
	const uint64_t deadline_ns = clock_now_ns() + RELEASE_PATIENCE_NS;

	if (!holder->tasks)
		return;
	/* Only a stopped task can be let go. One that cannot stop just now goes later. */
	g_hash_table_foreach_remove(holder->tasks, cannot_interrupt, NULL);
	while (g_hash_table_size(holder->tasks) && clock_now_ns() < deadline_ns) {
		int status;
		const pid_t tid = waitpid(-1, &status, WNOHANG | __WALL);

		if (tid <= 0) {
			g_usleep(100);
			continue;
		}

		const pid_t child = is_clone_stop(status) ? (pid_t)event_message(tid) : 0;

		if (child && !ptrace(PTRACE_INTERRUPT, child, 0, 0))
			g_hash_table_add(holder->tasks, GINT_TO_POINTER(child));
		command_dismiss(holder->tracees->settings->command, tid, status);
		g_hash_table_remove(holder->tasks, GINT_TO_POINTER(tid));
	}
	g_clear_pointer(&holder->tasks, g_hash_table_unref);
}
