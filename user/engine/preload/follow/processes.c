#include "engine/preload/follow/processes.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "engine/preload/follow/descendants.h"
#include "target/pidfd.h"

#define DEAD_AT_ONCE 64
#define INSPECTION_NS_PER_TRACEE (25 * NS_PER_MS)

struct error *processes_new(const struct engine_settings *settings, struct processes **out)
{
	AUTO_CLOSE int own_pid_fd = SYSCALL(pidfd_open, getpid());
	const int epoll_fd = own_pid_fd < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);

	if (epoll_fd < 0)
		return error_hint(error_errno(own_pid_fd < 0 ? -own_pid_fd : errno,
					      "cannot watch for the end of a process"),
				  "the preload engine needs Linux 5.3 or later");

	struct processes *processes = g_new(struct processes, 1);

	*processes = (struct processes){
		.shared = { .settings = settings,
			    .audit = audit_new(settings->recording->profile),
			    .ticks_give_order = ticks_give_order() },
		.command = settings->command,
		.epoll_fd = epoll_fd,
		.tracees = g_hash_table_new_full(NULL, NULL, NULL,
						 (GDestroyNotify)preload_tracee_free),
		.displaced = g_hash_table_new_full(NULL, NULL, NULL,
						   (GDestroyNotify)preload_tracee_free),
	};
	if (settings->follow_children)
		processes->descendants = descendants_new(settings->command->pid);
	tick_scale_update(&processes->shared.scale, settings->recording);
	*out = processes;
	return NULL;
}

void processes_free(struct processes *processes)
{
	if (!processes)
		return;
	g_hash_table_unref(processes->tracees);
	g_hash_table_unref(processes->displaced);
	audit_free(processes->shared.audit);
	descendants_free(processes->descendants);
	close(processes->epoll_fd);
	g_free(processes);
}

static bool is_tracee(pid_t pid, const void *processes)
{
	return processes_find(processes, pid);
}

bool processes_include(const struct processes *processes, pid_t pid)
{
	return pid == processes->command->pid ||
	       (processes->descendants && is_descendant(pid, is_tracee, processes));
}

static struct preload_tracee *add(struct processes *processes, pid_t pid, bool may_be_alive)
{
	struct preload_tracee *tracee = preload_tracee_new(&processes->shared, pid, may_be_alive);
	struct epoll_event event = { .events = EPOLLIN, .data.u32 = pid };

	epoll_ctl(processes->epoll_fd, EPOLL_CTL_ADD, tracee->pid_fd, &event);
	g_hash_table_insert(processes->tracees, GINT_TO_POINTER(pid), tracee);
	return tracee;
}

/* NULL if the pid now belongs to a new process; the old tracee then moves to `displaced`. */
static struct preload_tracee *find_current(struct processes *processes, pid_t pid)
{
	struct preload_tracee *tracee = processes_find(processes, pid);
	struct preload_tracee *earlier =
		g_hash_table_lookup(processes->displaced, GINT_TO_POINTER(pid));

	if (!tracee || !pidfd_is_reaped(tracee->pid_fd) || (kill(pid, 0) && errno == ESRCH))
		return tracee;
	if (earlier)
		preload_tracee_finish(earlier);
	g_hash_table_steal(processes->tracees, GINT_TO_POINTER(pid));
	g_hash_table_insert(processes->displaced, GINT_TO_POINTER(pid), tracee);
	return NULL;
}

static void finish_and_remove(struct processes *processes, struct preload_tracee *tracee)
{
	preload_tracee_finish(tracee);
	g_hash_table_remove(processes->tracees, GINT_TO_POINTER(tracee->pid));
}

static gboolean has_image_number(G_GNUC_UNUSED void *pid, void *tracee, void *number)
{
	return ((struct preload_tracee *)tracee)->image_number == GPOINTER_TO_UINT(number);
}

int processes_join(struct processes *processes, pid_t pid, const struct client_request *request)
{
	struct preload_tracee *tracee = find_current(processes, pid) ?: add(processes, pid, true);
	const struct preload_tracee *parent =
		request->kind == REQUEST_FORKED
			? g_hash_table_find(processes->tracees, has_image_number,
					    GUINT_TO_POINTER(request->parent_image))
			: NULL;
	const int channel_fd = preload_tracee_join(
		tracee, request, parent && parent != tracee ? parent->image : NULL);

	/* Refuses the command while it waits for the reply, before any code of its own has run. */
	if (request->obstacle == OBSTACLE_OWN_MALLOC && pid == processes->command->pid &&
	    tracee->image_number == 1)
		SYSCALL(pidfd_send_signal, tracee->pid_fd, SIGKILL);
	if (tracee->pid_fd < 0)
		finish_and_remove(processes, tracee);
	return channel_fd;
}

static void expect(struct processes *processes, struct preload_tracee *tracee, const char *command,
		   unsigned obstacle)
{
	preload_tracee_expect(tracee, command, obstacle);
	if (tracee->pid_fd < 0)
		finish_and_remove(processes, tracee);
}

void processes_expect(struct processes *processes, pid_t pid, const char *command,
		      unsigned obstacle)
{
	expect(processes, processes_find(processes, pid) ?: add(processes, pid, true), command,
	       obstacle);
}

void processes_list_untraced(struct processes *processes, pid_t pid, const char *command,
			     unsigned obstacle)
{
	/* The pid comes from a target, and may be of another namespace. */
	if (processes->descendants && !find_current(processes, pid))
		expect(processes, add(processes, pid, processes_include(processes, pid)), command,
		       obstacle);
}

static void take_note(struct processes *processes, union exit_note note)
{
	struct exec_audit *audit = processes->shared.audit;
	struct preload_tracee *tracee =
		g_hash_table_lookup(processes->displaced, GINT_TO_POINTER(note.pid))
			?: processes_find(processes, note.pid);

	if (tracee)
		tracee->wait_status = note.wait_status;
	else
		audit_learn_ending(audit, note.pid, note.wait_status);
	if (!processes->descendants)
		return;
	/* A vfork's child whose exec has failed is known only by this note. */
	if (note.kind == NOTE_EXITING && !tracee)
		audit_add_known(audit, note.pid);
	else if (note.kind == NOTE_REAPED)
		audit_add_reaped(audit, note.pid, note.wait_status);
}

void processes_take_notes(struct processes *processes, struct trace_session *session)
{
	for (size_t i = 0; i < SESSION_NOTES; i++)
		if (LOAD(session->notes[i], relaxed))
			take_note(processes,
				  (union exit_note){ atomic_exchange(&session->notes[i], 0) });
	if (processes->descendants)
		sink_count_loss(processes->shared.settings->recording->profile, LOSS_NOT_FOLLOWED,
				atomic_exchange(&session->missed_calls, 0));
}

static void reap_children(struct processes *processes)
{
	int wait_status;
	pid_t child;

	while ((child = waitpid(-1, &wait_status, WNOHANG | __WALL)) > 0) {
		const bool is_foreign = processes->descendants &&
					descendants_predate_command(processes->descendants, child);

		command_note_status(processes->command, child, wait_status);
		if (!is_foreign)
			take_note(processes, (union exit_note){ .kind = NOTE_REAPED,
								.pid = child,
								.wait_status = wait_status });
	}
}

GArray *processes_find_dead(struct processes *processes)
{
	struct epoll_event events[DEAD_AT_ONCE];
	const int count = epoll_wait(processes->epoll_fd, events, DEAD_AT_ONCE, 0);
	GArray *dead = g_array_new(FALSE, FALSE, sizeof(pid_t));

	reap_children(processes);
	for (int i = 0; i < count; i++)
		g_array_append_val(dead, events[i].data.u32);
	return dead;
}

static void for_each_tracee(GHashTable *table, void (*action)(struct preload_tracee *tracee))
{
	GHashTableIter tracees;
	void *tracee;

	g_hash_table_iter_init(&tracees, table);
	while (g_hash_table_iter_next(&tracees, NULL, &tracee))
		action(tracee);
}

void processes_finish_dead(struct processes *processes, const GArray *dead)
{
	for_each_tracee(processes->displaced, preload_tracee_finish);
	FOR_EACH(const pid_t, pid, dead)
		if (processes_find(processes, *pid) &&
		    !g_hash_table_contains(processes->displaced, GINT_TO_POINTER(*pid)))
			finish_and_remove(processes, processes_find(processes, *pid));
	g_hash_table_remove_all(processes->displaced);
}

static void list_unknown_descendants(struct processes *processes, enum scan_urgency urgency)
{
	if (!processes->descendants)
		return;

	g_autoptr(GArray) unknown =
		descendants_find_unknown(processes->descendants, urgency, is_tracee, processes);

	FOR_EACH(const pid_t, pid, unknown)
		processes_list_untraced(processes, *pid, NULL, OBSTACLE_UNANNOUNCED);
}

void processes_inspect(struct processes *processes)
{
	const uint64_t now_ns = clock_now_ns();

	if (now_ns >= processes->next_inspection_ns) {
		for_each_tracee(processes->tracees, preload_tracee_inspect);
		processes->next_inspection_ns =
			now_ns + g_hash_table_size(processes->tracees) * INSPECTION_NS_PER_TRACEE;
	}
	list_unknown_descendants(processes, g_hash_table_size(processes->tracees) ? SCAN_ROUTINE
										  : SCAN_URGENT);
}

bool processes_are_gone(const struct processes *processes)
{
	return processes->command->has_ended && !g_hash_table_size(processes->tracees) &&
	       (!processes->descendants || descendants_are_gone(processes->descendants));
}

void processes_close(struct processes *processes)
{
	for_each_tracee(processes->tracees, preload_tracee_leave);
	list_unknown_descendants(processes, SCAN_LAST);
}
