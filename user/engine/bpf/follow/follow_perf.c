#include "engine/bpf/follow/follow_perf.h"

#include <fcntl.h>

#include "base/clock.h"
#include "memory/pagemap.h"
#include "target/process.h"

#define EXEC_PATIENCE_NS (50 * NS_PER_MS)
/* The probes count an exec at its end, but the task event comes at its start. */
#define SLOWEST_EXEC_NS NS_PER_S
/* The threads of a process that exits all end within this time, unless the process is large. */
#define GROUP_EXIT_NS (50 * NS_PER_MS)
#define MAX_LISTINGS 4
/* The kernel's time to take the probes off grows with the cube of the number of processes. */
#define MAX_PROCESSES_FOUND 1000
/* Any thread of the root may fork. Their perf events are searched last, and so slow nobody. */
#define HOSTS_OF_ROOT 32

struct error *perf_follower_init(struct perf_follower *self, struct tracees *tracees,
				 const struct programs *programs)
{
	*self = (struct perf_follower){ .tracees = tracees,
					.unborn = g_hash_table_new(NULL, NULL) };
	return task_events_open(programs, READ_TASK_EVENTS, &self->reader);
}

void perf_follower_clear(struct perf_follower *self)
{
	g_clear_pointer(&self->reader, task_events_close);
	g_clear_pointer(&self->unborn, g_hash_table_unref);
}

static struct error *join_running(struct tracees *tracees, struct tracee *tracee, bool binds)
{
	TRY(image_start_as_found(tracees, tracee, ORIGIN_ATTACH, NULL, binds));

	g_autoptr(GArray) threads = process_threads(tracee->pid);

	for (guint i = 1; i < threads->len; i++)
		image_expect_stack(tracees, tracee->image,
				   thread_descriptor(g_array_index(threads, pid_t, i)));
	return NULL;
}

static void join_descendant(struct tracees *tracees, pid_t pid, pid_t parent_pid, bool binds)
{
	const struct tracee *parent = tracees_find(tracees, parent_pid);
	struct tracee *tracee = tracee_new(tracees, pid);

	tracee->is_listed = true;
	if (!shares_memory(parent_pid, pid, false)) {
		struct error *error = join_running(tracees, tracee, binds);
		const int cause = error ? error->errnum : 0;

		error_log_debug(error);
		if (cause != ESRCH)
			return;
		image_discard(tracees, tracee);
	}
	/* The child is gone, or is a vfork child that is about to exec. */
	if (parent) {
		tracee_take_root(tracee, parent);
		attachment_add_all(&tracee->attachment, &parent->attachment);
		error_log_debug(attachment_refresh(&tracee->attachment));
	}
}

/* Returns whether any descendant was new. */
static bool join_descendants(struct tracees *tracees, bool binds)
{
	if (!tracees->settings->follow_children)
		return false;

	g_autoptr(GArray) tree = process_tree(tracees->settings->pid);
	bool has_joined = false;

	for (guint i = 1; i < tree->len; i++) {
		const pid_t pid = g_array_index(tree, pid_t, i);
		struct process_status status;

		if (tracees_find(tracees, pid) || failed(process_read_status(pid, &status)) ||
		    !status.has_memory)
			continue;
		join_descendant(tracees, pid, status.parent, binds);
		has_joined = true;
	}
	return has_joined;
}

static struct error *check_tree_size(pid_t root)
{
	g_autoptr(GArray) tree = process_tree(root);

	if (tree->len - 1 <= MAX_PROCESSES_FOUND)
		return NULL;
	return error_hint(error_new("pid %d has %u descendants, and taking probes off more than %d "
				    "would keep the kernel busy for many minutes",
				    root, tree->len - 1, MAX_PROCESSES_FOUND),
			  "attach to one of them, or give --no-children");
}

/* Sites go live one by one, so counting waits for the last. Earlier calls are no loss. */
static void begin_counting(struct perf_follower *self)
{
	struct tracees *tracees = self->tracees;
	const GPtrArray *images = tracees->settings->recording->images;

	perf_follower_read(self);
	for (guint i = 0; i < images->len; i++)
		state_of(images->pdata[i])->is_late = false;
	recording_restart_clock(tracees->settings->recording);
	slots_set_counting(tracees->slots, true);
	slots_offer_spares(tracees->slots);
	tracees->programs->control->losses[PROBE_LOSS_UNBOUND_CALL] = 0;
	tracees->programs->control->slotless_ns = 0;
}

struct error *perf_follower_attach(struct perf_follower *self, pid_t root)
{
	struct tracees *tracees = self->tracees;
	struct tracee *tracee = tracee_new(tracees, root);
	unsigned listings = 0;

	tracee->is_listed = true;
	if (tracees->settings->follow_children) {
		TRY(check_tree_size(root));
		tracee->attachment.wanted_threads = HOSTS_OF_ROOT;
	}
	TRY(error_prefix(join_running(tracees, tracee, true), "cannot trace pid %d", root));
	/* A descendant may have forked before its probes were in place. */
	for (bool has_joined = true; has_joined && listings < MAX_LISTINGS; listings++) {
		self->listed_ns = clock_now_ns();
		probes_defer(tracees->probes);
		has_joined = join_descendants(tracees, true);
		TRY(probes_apply_deferred(tracees->probes));
	}
	begin_counting(self);
	return NULL;
}

/*
 * A child inherits its parent's breakpoints, and the kernel removes each one that the child hits
 * before we arrive. A child that still shares all those pages has not called the allocator.
 */
static bool kept_breakpoints(struct tracees *tracees, const struct tracee *child, pid_t parent)
{
	const GArray *probed = state_of(child->image)->probed;
	AUTO_CLOSE int child_pages = process_open(child->pid, "pagemap", O_RDONLY);
	AUTO_CLOSE int parent_pages = process_open(parent, "pagemap", O_RDONLY);

	FOR_EACH(const struct code_mapping, code, probed) {
		const struct probe_set *set;

		if (failed(probes_of_object(tracees->probes, code->object, &set)))
			return false;
		FOR_EACH(const struct probe_site, site, set->sites) {
			uint64_t address;

			if (site->shape.action > CALL_FREE ||
			    !elf_file_address_of(code->object->elf, site->file_offset, &address))
				continue;

			const uint64_t frame = pagemap_frame(child_pages, code->bias + address);

			if (!frame || frame != pagemap_frame(parent_pages, code->bias + address))
				return false;
		}
	}
	return true;
}

static uint64_t trace_time(const struct tracees *tracees, const struct task_event *event)
{
	return event->time_ns - MIN(event->time_ns, tracees->settings->recording->start_ns);
}

static void on_fork(struct perf_follower *self, const struct task_event *event)
{
	if (event->pid == event->tid)
		tracees_note_birth(self->tracees, event->pid, event->time_ns);

	struct tracee *parent = tracees_find(self->tracees, event->parent_pid);

	if (!parent)
		return;
	self->tracees->new_tasks++;

	const bool is_thread = event->pid == event->parent_pid;

	/* The perf events of any one thread probe the whole process. */
	if (parent->image &&
	    attachment_was_at_risk(&parent->attachment, event->parent_tid, event->time_ns) &&
	    !((is_thread || parent->is_held) &&
	      attachment_has_live_host_from(&parent->attachment, event->time_ns)))
		state_of(parent->image)->is_late = true;
	attachment_add_host(&parent->attachment, event->parent_tid);
	if (is_thread) {
		attachment_add_thread(&parent->attachment, event->tid, event->parent_tid,
				      event->time_ns);
		error_log_debug(attachment_refresh(&parent->attachment));
	} else if (self->tracees->settings->follow_children && event->pid == event->tid &&
		   event->time_ns > self->listed_ns) {
		g_hash_table_insert(self->unborn, GINT_TO_POINTER(event->parent_tid),
				    GINT_TO_POINTER(event->pid));
	}
}

static void on_birth(struct perf_follower *self, const struct tracee *parent,
		     const struct task_event *event)
{
	struct tracees *tracees = self->tracees;
	void *pid;

	if (!g_hash_table_steal_extended(self->unborn, GINT_TO_POINTER(event->tid), NULL, &pid))
		return;

	struct tracee *child = tracees_find(tracees, GPOINTER_TO_INT(pid));

	if (child)
		return; /* join_descendants() has found the child */
	child = tracee_new(tracees, GPOINTER_TO_INT(pid));
	child->parent_pid = parent->pid;
	tracee_take_root(child, parent);

	const bool has_copies = attachment_inherit(&child->attachment, &parent->attachment,
						   event->tid, event->time_ns);

	if (event->probe.kind == MESSAGE_VFORK || !parent->image)
		error_log_debug(attachment_refresh(&child->attachment));
	else if (!failed(image_start_as_fork(tracees, child, parent->image,
					     trace_time(tracees, event))))
		state_of(child->image)->is_late =
			(!has_copies && !kept_breakpoints(tracees, child, parent->pid)) ||
			(parent->is_held &&
			 attachment_was_at_risk(&parent->attachment, event->tid, event->time_ns));
}

static void on_claim(struct tracees *tracees, struct tracee *tracee, const struct task_event *event)
{
	struct slot *slot = slots_take_claimed(tracees->slots, event->probe.slot, event->probe.tag);

	if (!slot)
		return;
	/* We have missed the process's birth or exec. */
	if (!tracee || !tracee->image || image_turnover(state_of(tracee->image))) {
		tracee = tracee ?: tracee_new(tracees, event->pid);
		error_log_debug(join_running(tracees, tracee, false));
		state_of(tracee->image)->is_late = true;
	}
	image_adopt_slot(tracees, tracee->image, slot);
}

/* The task event comes early in the exec, whose last step is to set up the stack. */
static void await_exec(pid_t pid)
{
	const uint64_t deadline_ns = clock_now_ns() + EXEC_PATIENCE_NS;

	while (thread_has_memory(pid) && !process_stat_field(pid, STAT_ARGUMENTS_END) &&
	       clock_now_ns() < deadline_ns)
		g_usleep(20);
}

static void on_exec(struct tracees *tracees, struct tracee *tracee, const struct task_event *event)
{
	if (event->time_ns < tracee->bound_ns)
		return; /* the process had its new program when we found it */

	const bool had_probes = attachment_has_host_from(&tracee->attachment, event->time_ns);

	await_exec(tracee->pid);
	tracee->hostless_ns = 0;
	tracee->is_held = false;
	error_log_debug(
		image_start_as_exec(tracees, tracee, event->name, trace_time(tracees, event)));
	state_of(tracee->image)->is_late = !had_probes;
}

static void on_thread_exit(struct tracees *tracees, struct tracee *tracee, pid_t tid,
			   uint64_t time_ns)
{
	const bool had_hosts = tracee->attachment.hosts->len;
	/* After a process's exit stop no thread runs on, however long they take to end. */
	const bool is_exiting = tracee->image && tracee->image->exiting_threads;

	image_lose_thread(tracees, tracee, tid);
	if (had_hosts && !tracee->attachment.hosts->len && !is_exiting &&
	    clock_now_ns() - time_ns > GROUP_EXIT_NS)
		tracee->hostless_ns = time_ns;
}

static void on_loss(struct perf_follower *self)
{
	struct tracees *tracees = self->tracees;
	g_autoptr(GList) all = g_hash_table_get_values(tracees->by_pid);

	for (GList *each = all; each; each = each->next) {
		struct tracee *tracee = each->data;
		g_autoptr(GArray) dead = attachment_dead_hosts(&tracee->attachment);

		for (guint i = 0; i < dead->len; i++)
			on_thread_exit(tracees, tracee, g_array_index(dead, pid_t, i),
				       clock_now_ns());
		attachment_forget_inheritors(&tracee->attachment);
		image_rescan(tracees, tracee);
		self->doubt_until_ns = clock_now_ns() + SLOWEST_EXEC_NS;
	}
	g_hash_table_remove_all(self->unborn);
	sink_count_loss(tracees->settings->recording->profile, LOSS_JOINED_LATE,
			slots_void_claims(tracees->slots));
	if (!tracees->settings->command)
		join_descendants(tracees, false);
}

static void take_event(const struct task_event *event, void *context)
{
	struct perf_follower *self = context;
	struct tracees *tracees = self->tracees;
	struct tracee *tracee = tracees_find(tracees, event->pid);
	const bool is_new_process = event->kind == TASK_FORK && event->pid == event->tid;

	/* Some threads ran on after the last host thread had exited, unless the pid is reused. */
	if (tracee && tracee->image && tracee->hostless_ns && !is_new_process &&
	    event->time_ns > tracee->hostless_ns + GROUP_EXIT_NS)
		state_of(tracee->image)->has_gap = true;

	if (event->kind == TASK_LOST)
		on_loss(self);
	else if (event->kind == TASK_FORK)
		on_fork(self, event);
	else if (event->kind == TASK_CLAIM)
		on_claim(tracees, tracee, event);
	else if (!tracee)
		return;
	else if (event->kind == TASK_BIRTH)
		on_birth(self, tracee, event);
	else if (event->kind == TASK_EXEC)
		on_exec(tracees, tracee, event);
	else if (event->kind == TASK_DYING)
		g_queue_push_tail(&tracees->dying, GINT_TO_POINTER(event->tid));
	else if (event->kind == TASK_CODE)
		image_add_code(tracees, tracee, trace_time(tracees, event), &event->mapping);
	else
		on_thread_exit(tracees, tracee, event->tid, event->time_ns);
}

static uint64_t changes_so_far(const struct perf_follower *self)
{
	const volatile struct control *control = self->tracees->programs->control;

	return control->forks + control->execs;
}

void perf_follower_read(struct perf_follower *self)
{
	const uint64_t changes = changes_so_far(self);

	task_events_read(self->reader, take_event, self);
	if (self->doubt_until_ns) {
		self->may_have_missed |= changes_so_far(self) != self->changes;
		if (clock_now_ns() > self->doubt_until_ns)
			self->doubt_until_ns = 0;
	}
	self->changes = changes;
}
