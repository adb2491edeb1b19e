#include "engine/bpf/watcher.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "target/process.h"

#define EXEC_PATIENCE_NS (50 * NS_PER_MS)

static struct error *join_running(struct tracees *tracees, pid_t pid, pid_t parent)
{
	struct tracee *tracee = tracee_new(tracees, pid, false);

	if (parent && shares_memory(parent, pid, false))
		return NULL;
	TRY(tracee_start_image(tracees, tracee, ORIGIN_ATTACH, NULL));

	g_autoptr(GArray) threads = process_threads(pid);

	for (guint i = 1; i < threads->len; i++)
		tracee_expect_stack(tracees, tracee,
				    thread_descriptor(g_array_index(threads, pid_t, i)));
	return NULL;
}

static void join_descendants(struct tracees *tracees, pid_t root)
{
	g_autoptr(GArray) tree = process_tree(root);

	for (guint i = 1; i < tree->len; i++) {
		const pid_t pid = g_array_index(tree, pid_t, i);
		struct process_status status;

		if (!tracees_find(tracees, pid) && !failed(process_read_status(pid, &status)) &&
		    status.has_memory)
			failed(join_running(tracees, pid, status.parent));
	}
}

struct error *watcher_attach(struct tracees *tracees, pid_t root)
{
	TRY(error_prefix(join_running(tracees, root, 0), "cannot trace pid %d", root));
	if (tracees->settings->follow_children)
		join_descendants(tracees, root);
	return NULL;
}

/* The physical page behind an address, or 0. */
static uint64_t page_frame(int pagemap, uint64_t address)
{
	uint64_t entry = 0;

	if (pread(pagemap, &entry, sizeof(entry), address / getpagesize() * sizeof(entry)) < 0)
		return 0;
	return entry & ((UINT64_C(1) << 55) - 1);
}

/*
 * A child inherits its parent's breakpoints, and the kernel takes out each one that it hits before
 * we arrive. If it still shares all those pages with its parent, it has not called the allocator.
 */
static bool kept_breakpoints(struct tracees *tracees, const struct tracee *child, pid_t parent)
{
	const GArray *probed = ((const struct image_state *)child->image->engine_state)->probed;
	AUTO_CLOSE int child_pages = process_open(child->pid, "pagemap", O_RDONLY);
	AUTO_CLOSE int parent_pages = process_open(parent, "pagemap", O_RDONLY);

	for (guint i = 0; i < probed->len; i++) {
		const struct code_mapping *code = &g_array_index(probed, struct code_mapping, i);
		const struct probe_set *set;

		if (failed(probes_of_object(tracees->probes, code->object, &set)))
			return false;
		for (guint j = 0; j < set->sites->len; j++) {
			const struct probe_site *site =
				&g_array_index(set->sites, struct probe_site, j);
			uint64_t address;

			if (site->shape.action > CALL_FREE ||
			    !elf_file_address_of(code->object->elf, site->file_offset, &address))
				continue;

			const uint64_t frame = page_frame(child_pages, code->bias + address);

			if (!frame || frame != page_frame(parent_pages, code->bias + address))
				return false;
		}
	}
	return true;
}

static bool is_vfork_child(const struct tracee *child, const struct tracee *parent)
{
	return shares_memory(process_live_thread(parent->pid), child->pid, false);
}

/* It will most likely map the same allocator, and find the probes ready. */
static void prepare_for_exec(struct tracee *child, const struct tracee *parent)
{
	for (guint i = 0; i < parent->cover.events->len; i++) {
		struct probe_event *event = parent->cover.events->pdata[i];

		if (!event->is_loader_hook)
			cover_add(&child->cover, event);
	}
	/* If the exec came first, they must not pass for having been there. */
	if (failed(cover_refresh(&child->cover)) || !is_vfork_child(child, parent))
		cover_empty(&child->cover);
}

static void join_child(struct tracees *tracees, const struct tracee *parent, pid_t pid)
{
	struct tracee *child = tracee_new(tracees, pid, false);

	if (is_vfork_child(child, parent)) {
		prepare_for_exec(child, parent);
	} else if (!failed(tracee_start_image(tracees, child, ORIGIN_FORK, parent->image))) {
		struct image_state *state = child->image->engine_state;

		/* Then what we have read is the next program, which its exec is still mapping. */
		if (!state->allocators && parent->cover.events->len)
			recording_mark_untraced(tracees->settings->recording, child->image->process,
						ENDED_TOO_SOON);
		state->is_late |= !kept_breakpoints(tracees, child, parent->pid);
	}
}

static void on_fork(struct tracees *tracees, const struct notice *notice)
{
	struct tracee *parent = tracees_find(tracees, notice->parent_pid);

	if (!parent || parent->is_held)
		return;
	if (notice->pid == notice->parent_pid)
		failed(cover_refresh(&parent->cover));
	else if (tracees->settings->follow_children && notice->pid == notice->tid &&
		 notice->pid != getpid() && !tracees_find(tracees, notice->pid))
		join_child(tracees, parent, notice->pid);
}

/* The notice comes early in the exec. The stack is the last thing that it sets up. */
static void await_exec(pid_t pid)
{
	const uint64_t deadline_ns = clock_now_ns() + EXEC_PATIENCE_NS;

	while (thread_has_memory(pid) && !process_stat_field(pid, STAT_ARGUMENTS_END) &&
	       clock_now_ns() < deadline_ns)
		g_usleep(20);
}

static void on_exec(struct tracees *tracees, struct tracee *tracee, const struct notice *notice)
{
	if (tracee->is_held) {
		tracee->is_execing = true;
		return;
	}
	await_exec(tracee->pid);
	if (failed(tracee_start_image(tracees, tracee, ORIGIN_EXEC, NULL)) &&
	    !thread_has_memory(tracee->pid)) {
		struct process *process = tracee->image->process;

		process->name = process->command =
			profile_string(tracees->settings->recording->profile, notice->name);
	}
}

static void on_exit_notice(struct tracees *tracees, struct tracee *tracee, pid_t tid)
{
	if (!g_hash_table_contains(tracee->cover.leaving, GINT_TO_POINTER(tid)))
		tracee_thread_ended(tracees, tracee, tid);
}

static void on_loss(struct tracees *tracees)
{
	g_autoptr(GList) all = g_hash_table_get_values(tracees->by_pid);

	for (GList *each = all; each; each = each->next) {
		struct tracee *tracee = each->data;
		g_autoptr(GArray) dead = cover_dead_carriers(&tracee->cover);

		for (guint i = 0; i < dead->len; i++)
			on_exit_notice(tracees, tracee, g_array_index(dead, pid_t, i));
		tracee_rescan(tracees, tracee);
		tracees->has_lost_notices |= !tracee->is_held;
	}
	if (!tracees->settings->command && tracees->settings->follow_children)
		join_descendants(tracees, tracees->settings->pid);
}

static void take_notice(const struct notice *notice, void *context)
{
	struct tracees *tracees = context;
	struct tracee *tracee = tracees_find(tracees, notice->pid);
	const uint64_t start_ns = tracees->settings->recording->start_ns;
	const uint64_t time_ns = notice->time_ns - MIN(notice->time_ns, start_ns);

	if (notice->kind == NOTICE_LOST)
		on_loss(tracees);
	else if (notice->kind == NOTICE_FORK)
		on_fork(tracees, notice);
	else if (tracee && notice->kind == NOTICE_EXEC)
		on_exec(tracees, tracee, notice);
	else if (tracee && notice->kind == NOTICE_CODE)
		tracee_add_code(tracees, tracee, time_ns, &notice->mapping);
	else if (tracee)
		on_exit_notice(tracees, tracee, notice->tid);
}

static uint64_t changes_so_far(const struct tracees *tracees)
{
	return tracees->programs->control->forks + tracees->programs->control->execs;
}

void watcher_read(struct tracees *tracees, struct sideband *sideband)
{
	const uint64_t changes = changes_so_far(tracees);

	sideband_read(sideband, take_notice, tracees);
	if (!tracees->has_lost_notices)
		tracees->changes_heard = changes;
}

bool watcher_may_have_missed(const struct tracees *tracees)
{
	return tracees->has_lost_notices && tracees->changes_heard != changes_so_far(tracees);
}

GArray *watcher_deaths(const struct tracees *tracees)
{
	struct epoll_event events[64];
	const int count = epoll_wait(tracees->deaths, events, G_N_ELEMENTS(events), 0);
	GArray *pids = g_array_new(FALSE, FALSE, sizeof(pid_t));

	for (int i = 0; i < count; i++)
		g_array_append_vals(pids, &(pid_t){ (pid_t)events[i].data.u32 }, 1);
	return pids;
}

/* From /proc while it is a zombie; once it is reaped only Linux 6.15 and later remember. */
static bool read_wait_status(const struct tracee *tracee, int *wait_status)
{
	enum {
		WANT_EXIT_STATUS = 8
	};
	struct {
		uint64_t wanted, cgroup;
		uint32_t ids[11];
		int32_t wait_status;
	} info = { .wanted = WANT_EXIT_STATUS };
	struct process_status status;

	*wait_status = (int)process_stat_field(tracee->pid, STAT_EXIT_STATUS);
	if (!failed(process_read_status(tracee->pid, &status)) && status.state == 'Z')
		return true;
	if (ioctl(tracee->pidfd, _IOWR(0xff, 11, info), &info) || !(info.wanted & WANT_EXIT_STATUS))
		return false;
	*wait_status = info.wait_status;
	return true;
}

void watcher_bury(struct tracees *tracees, pid_t pid)
{
	struct tracee *tracee = tracees_find(tracees, pid);
	int wait_status;

	if (!tracee)
		return;
	if (tracee->image && tracee->image->process->ending == ENDING_RUNNING &&
	    read_wait_status(tracee, &wait_status))
		process_set_ending(tracee->image->process, wait_status);
	tracee_remove(tracees, tracee);
}
