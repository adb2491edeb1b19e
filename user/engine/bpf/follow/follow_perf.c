#include "engine/bpf/follow/follow_perf.h"

#include <fcntl.h>

#include "base/clock.h"
#include "target/process.h"

#define EXEC_PATIENCE_NS (50 * NS_PER_MS)
/* The probes count an exec only at its end, and its notice comes at its start. */
#define SLOWEST_EXEC_NS NS_PER_S
/* The threads of a process that exits all end within this, unless its memory is large. */
#define GROUP_EXIT_NS (50 * NS_PER_MS)
#define MAX_LISTINGS 4
/* The kernel's time to take the probes off grows with the cube of their number. */
#define MAX_PROCESSES_FOUND 1000
/* Any of them may fork. Being the oldest, their events are searched last and slow nobody. */
#define CARRIERS_OF_ROOT 32

struct error *watcher_init(struct watcher *watcher, struct tracees *tracees,
			   const struct programs *programs)
{
	*watcher = (struct watcher){ .tracees = tracees, .unborn = g_hash_table_new(NULL, NULL) };
	return sideband_open(programs, SIDEBAND_NOTICES, &watcher->sideband);
}

void watcher_clear(struct watcher *watcher)
{
	g_clear_pointer(&watcher->sideband, sideband_close);
	g_clear_pointer(&watcher->unborn, g_hash_table_unref);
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

		failed(error);
		if (cause != ESRCH)
			return;
		image_discard(tracees, tracee);
	}
	/* It is gone, or about to start a program. */
	if (parent) {
		tracee_take_root(tracee, parent);
		cover_add_all(&tracee->cover, &parent->cover);
		failed(cover_refresh(&tracee->cover));
	}
}

/* Returns whether there were new ones. */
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

/* Sites go live one by one, so counting waits for the last. Nothing before that is a loss. */
static void begin_counting(struct watcher *watcher)
{
	struct tracees *tracees = watcher->tracees;
	const GPtrArray *images = tracees->settings->recording->images;

	watcher_read(watcher);
	for (guint i = 0; i < images->len; i++)
		state_of(images->pdata[i])->is_late = false;
	slots_set_counting(tracees->slots, true);
	slots_offer_spares(tracees->slots);
	tracees->programs->control->losses[PROBE_LOSS_UNBOUND_CALL] = 0;
	tracees->programs->control->slotless_ns = 0;
}

struct error *watcher_attach(struct watcher *watcher, pid_t root)
{
	struct tracees *tracees = watcher->tracees;
	struct tracee *tracee = tracee_new(tracees, root);
	unsigned listings = 0;

	tracee->is_listed = true;
	if (tracees->settings->follow_children) {
		TRY(check_tree_size(root));
		tracee->cover.wanted_threads = CARRIERS_OF_ROOT;
	}
	TRY(error_prefix(join_running(tracees, tracee, true), "cannot trace pid %d", root));
	/* One may have forked before its probes were in place. */
	for (bool has_joined = true; has_joined && listings < MAX_LISTINGS; listings++) {
		watcher->listed_ns = clock_now_ns();
		probes_defer(tracees->probes);
		has_joined = join_descendants(tracees, true);
		TRY(probes_catch_up(tracees->probes));
	}
	begin_counting(watcher);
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
	const GArray *probed = state_of(child->image)->probed;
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

static uint64_t trace_time(const struct tracees *tracees, const struct notice *notice)
{
	return notice->time_ns - MIN(notice->time_ns, tracees->settings->recording->start_ns);
}

static void on_fork(struct watcher *watcher, const struct notice *notice)
{
	if (notice->pid == notice->tid)
		tracees_note_birth(watcher->tracees, notice->pid, notice->time_ns);

	struct tracee *parent = tracees_find(watcher->tracees, notice->parent_pid);

	if (!parent)
		return;
	watcher->tracees->new_tasks++;

	const bool is_thread = notice->pid == notice->parent_pid;

	/* Any one thread's events probe them all. */
	if (parent->image &&
	    cover_was_at_risk(&parent->cover, notice->parent_tid, notice->time_ns) &&
	    !((is_thread || parent->is_held) &&
	      cover_has_held_since(&parent->cover, notice->time_ns)))
		state_of(parent->image)->is_late = true;
	cover_enlist(&parent->cover, notice->parent_tid);
	if (is_thread) {
		cover_add_thread(&parent->cover, notice->tid, notice->parent_tid, notice->time_ns);
		failed(cover_refresh(&parent->cover));
	} else if (watcher->tracees->settings->follow_children && notice->pid == notice->tid &&
		   notice->time_ns > watcher->listed_ns) {
		g_hash_table_insert(watcher->unborn, GINT_TO_POINTER(notice->parent_tid),
				    GINT_TO_POINTER(notice->pid));
	}
}

static void on_birth(struct watcher *watcher, const struct tracee *parent,
		     const struct notice *notice)
{
	struct tracees *tracees = watcher->tracees;
	void *pid;

	if (!g_hash_table_steal_extended(watcher->unborn, GINT_TO_POINTER(notice->tid), NULL, &pid))
		return;

	struct tracee *child = tracees_find(tracees, GPOINTER_TO_INT(pid));

	if (child)
		return; /* a listing has found it */
	child = tracee_new(tracees, GPOINTER_TO_INT(pid));
	child->parent_pid = parent->pid;
	tracee_take_root(child, parent);

	const bool has_copies =
		cover_inherit(&child->cover, &parent->cover, notice->tid, notice->time_ns);

	if (notice->probe.kind == PROBE_NOTICE_VFORK || !parent->image)
		failed(cover_refresh(&child->cover));
	else if (!failed(image_start_as_fork(tracees, child, parent->image,
					     trace_time(tracees, notice))))
		state_of(child->image)->is_late =
			(!has_copies && !kept_breakpoints(tracees, child, parent->pid)) ||
			(parent->is_held &&
			 cover_was_at_risk(&parent->cover, notice->tid, notice->time_ns));
}

static void on_claim(struct tracees *tracees, struct tracee *tracee, const struct notice *notice)
{
	struct slot *slot =
		slots_take_claimed(tracees->slots, notice->probe.slot, notice->probe.tag);

	if (!slot)
		return;
	/* We have missed its birth, or its exec. */
	if (!tracee || !tracee->image || image_turnover(state_of(tracee->image))) {
		tracee = tracee ?: tracee_new(tracees, notice->pid);
		failed(join_running(tracees, tracee, false));
		state_of(tracee->image)->is_late = true;
	}
	image_adopt_slot(tracees, tracee->image, slot);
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
	if (notice->time_ns < tracee->bound_ns)
		return; /* we found it with the new program already */

	const bool had_probes = cover_dates_from(&tracee->cover, notice->time_ns);

	await_exec(tracee->pid);
	tracee->bare_ns = 0;
	tracee->is_held = false;
	failed(image_start_as_exec(tracees, tracee, notice->name, trace_time(tracees, notice)));
	state_of(tracee->image)->is_late = !had_probes;
}

static void on_thread_exit(struct tracees *tracees, struct tracee *tracee, pid_t tid,
			   uint64_t time_ns)
{
	const bool had_carriers = tracee->cover.carriers->len;

	image_lose_thread(tracees, tracee, tid);
	if (had_carriers && !tracee->cover.carriers->len &&
	    clock_now_ns() - time_ns > GROUP_EXIT_NS)
		tracee->bare_ns = time_ns;
}

static void on_loss(struct watcher *watcher)
{
	struct tracees *tracees = watcher->tracees;
	g_autoptr(GList) all = g_hash_table_get_values(tracees->by_pid);

	for (GList *each = all; each; each = each->next) {
		struct tracee *tracee = each->data;
		g_autoptr(GArray) dead = cover_dead_carriers(&tracee->cover);

		for (guint i = 0; i < dead->len; i++)
			on_thread_exit(tracees, tracee, g_array_index(dead, pid_t, i),
				       clock_now_ns());
		cover_forget_heirs(&tracee->cover);
		image_rescan(tracees, tracee);
		watcher->doubt_until_ns = clock_now_ns() + SLOWEST_EXEC_NS;
	}
	g_hash_table_remove_all(watcher->unborn);
	tracees->settings->recording->profile->losses[LOSS_JOINED_LATE] +=
		slots_void_claims(tracees->slots);
	if (!tracees->settings->command)
		join_descendants(tracees, false);
}

static void take_notice(const struct notice *notice, void *context)
{
	struct watcher *watcher = context;
	struct tracees *tracees = watcher->tracees;
	struct tracee *tracee = tracees_find(tracees, notice->pid);

	/* Some of its threads ran on when the last one that had probes was gone. */
	if (tracee && tracee->image && tracee->bare_ns &&
	    notice->time_ns > tracee->bare_ns + GROUP_EXIT_NS)
		state_of(tracee->image)->has_gap = true;

	if (notice->kind == NOTICE_LOST)
		on_loss(watcher);
	else if (notice->kind == NOTICE_FORK)
		on_fork(watcher, notice);
	else if (notice->kind == NOTICE_CLAIM)
		on_claim(tracees, tracee, notice);
	else if (!tracee)
		return;
	else if (notice->kind == NOTICE_BIRTH)
		on_birth(watcher, tracee, notice);
	else if (notice->kind == NOTICE_EXEC)
		on_exec(tracees, tracee, notice);
	else if (notice->kind == NOTICE_DYING)
		g_queue_push_tail(&tracees->dying, GINT_TO_POINTER(notice->tid));
	else if (notice->kind == NOTICE_CODE)
		image_add_code(tracees, tracee, trace_time(tracees, notice), &notice->mapping);
	else
		on_thread_exit(tracees, tracee, notice->tid, notice->time_ns);
}

static uint64_t changes_so_far(const struct watcher *watcher)
{
	const volatile struct control *control = watcher->tracees->programs->control;

	return control->forks + control->execs;
}

void watcher_read(struct watcher *watcher)
{
	const uint64_t changes = changes_so_far(watcher);

	sideband_read(watcher->sideband, take_notice, watcher);
	if (watcher->doubt_until_ns) {
		watcher->may_have_missed |= changes_so_far(watcher) != watcher->changes;
		if (clock_now_ns() > watcher->doubt_until_ns)
			watcher->doubt_until_ns = 0;
	}
	watcher->changes = changes;
}
