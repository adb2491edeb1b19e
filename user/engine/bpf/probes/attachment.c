#include "engine/bpf/probes/attachment.h"

#include <errno.h>

#include "base/clock.h"
#include "engine/bpf/probes/perf_event.h"
#include "target/process.h"

#define NEVER UINT64_MAX
#define MAX_HOSTS 128
/* A new task gets its copies first, and its task event up to this much later. */
#define CLONE_NS (100 * NS_PER_MS)
#define FORK_NS NS_PER_S

/* Reference-counted, since closing a host's events also removes its children's copies. */
struct host_thread {
	pid_t tid;
	bool is_gone;
	bool is_latecomer; /* the thread may have been amid a fork when its events were opened */
	int swap_guard;
	GPtrArray *openings;	      /* one for each of the attachment's events */
	uint64_t opened_ns;	      /* or NEVER */
	struct host_thread *ancestor; /* whose events the thread inherited, or NULL */
};

static struct host_thread *host_new(pid_t tid)
{
	struct host_thread *host = g_rc_box_new(struct host_thread);

	*host = (struct host_thread){ .tid = tid,
				      .swap_guard = -1,
				      .openings = g_ptr_array_new_with_free_func(
					      (GDestroyNotify)probe_opening_close),
				      .opened_ns = NEVER };
	return host;
}

static void host_unref(void *host);

static void host_clear(void *data)
{
	struct host_thread *host = data;

	g_ptr_array_unref(host->openings);
	close_fd(&host->swap_guard);
	g_clear_pointer(&host->ancestor, host_unref);
}

static void host_unref(void *host)
{
	g_rc_box_release_full(host, host_clear);
}

void attachment_init(struct attachment *self, pid_t pid, unsigned wanted_threads, bool is_heritable)
{
	*self = (struct attachment){ .pid = pid,
				     .wanted_threads = wanted_threads,
				     .is_heritable = is_heritable,
				     .events = g_ptr_array_new_with_free_func(g_rc_box_release),
				     .hosts = g_ptr_array_new_with_free_func(host_unref),
				     .inheritors =
					     g_hash_table_new_full(NULL, NULL, NULL, host_unref) };
}

void attachment_clear(struct attachment *self)
{
	g_clear_pointer(&self->front, host_unref);
	g_ptr_array_unref(self->hosts);
	g_ptr_array_unref(self->events);
	g_hash_table_unref(self->inheritors);
}

bool attachment_add(struct attachment *self, struct probe_event *event)
{
	if (g_ptr_array_find(self->events, event, NULL))
		return false;
	g_ptr_array_add(self->events, g_rc_box_acquire(event));
	self->copies_are_complete = false;
	return true;
}

void attachment_add_all(struct attachment *child, const struct attachment *parent)
{
	for (guint i = 0; i < parent->events->len; i++)
		if (!((const struct probe_event *)parent->events->pdata[i])->is_loader_hook)
			attachment_add(child, parent->events->pdata[i]);
}

static struct host_thread *host_of(const struct attachment *self, pid_t tid)
{
	for (guint i = 0; i < self->hosts->len; i++)
		if (((const struct host_thread *)self->hosts->pdata[i])->tid == tid)
			return self->hosts->pdata[i];
	return NULL;
}

/* Returns 0 or an errno. */
static int open_missing(const struct attachment *self, struct host_thread *host)
{
	if (host->swap_guard < 0 && self->is_heritable && perf_events_may_swap()) {
		host->swap_guard = perf_event_prevent_swaps(host->tid);
		if (host->swap_guard < 0)
			return errno;
	}
	while (host->openings->len < self->events->len) {
		struct probe_event *event = self->events->pdata[host->openings->len];
		/* A debugger has its own breakpoint in the loader of what it starts. */
		struct probe_opening *opening = probe_event_open(
			event, host->tid, self->is_heritable && !event->is_loader_hook);

		if (!opening)
			return errno;
		g_ptr_array_add(host->openings, opening);
	}
	if (host->opened_ns == NEVER)
		host->opened_ns = clock_now_ns();
	return 0;
}

/* Returns 0 or an errno. */
static int open_on(struct attachment *self, pid_t tid, bool is_latecomer)
{
	struct host_thread *host = host_new(tid);
	const int cause = open_missing(self, host);

	if (cause) {
		host_unref(host);
		return cause;
	}
	host->is_latecomer = is_latecomer;
	g_ptr_array_add(self->hosts, host);
	return 0;
}

/* The oldest threads come first, and are the likeliest to stay. */
static int add_oldest_threads(struct attachment *self, unsigned count)
{
	g_autoptr(GArray) threads = process_threads(self->pid);
	const bool are_latecomers = count;

	for (guint i = 0; i < threads->len && count < self->wanted_threads; i++) {
		const pid_t tid = g_array_index(threads, pid_t, i);

		if (host_of(self, tid))
			continue;

		const int cause = open_on(self, tid, are_latecomers);

		if (cause && cause != ESRCH)
			return cause;
		count += !cause;
	}
	return count ? 0 : ESRCH;
}

struct error *attachment_refresh(struct attachment *self)
{
	unsigned count = 0;
	int cause = 0;

	if (!self->events->len)
		return NULL;
	/* A dead host stays until its TASK_EXIT, since earlier task events still refer to it. */
	for (guint i = 0; i < self->hosts->len && !cause; i++) {
		struct host_thread *host = self->hosts->pdata[i];
		const int outcome = host->is_gone ? ESRCH : open_missing(self, host);

		host->is_gone = outcome == ESRCH;
		count += !outcome;
		cause = host->is_gone ? 0 : outcome;
	}
	if (!cause && count < self->wanted_threads)
		cause = add_oldest_threads(self, count);
	if (!cause)
		return NULL;
	return error_hint(error_errno(cause, "cannot put probes on pid %d", self->pid),
			  cause == EMFILE ? "raise 'ulimit -Hn'" : "see 'heaptap doctor %d'",
			  self->pid);
}

GArray *attachment_dead_hosts(const struct attachment *self)
{
	GArray *dead = g_array_new(FALSE, FALSE, sizeof(pid_t));

	for (guint i = 0; i < self->hosts->len; i++) {
		const struct host_thread *host = self->hosts->pdata[i];

		if (!thread_has_memory(host->tid))
			g_array_append_val(dead, host->tid);
	}
	return dead;
}

struct error *attachment_replace_host(struct attachment *self, pid_t tid, bool *has_lapsed)
{
	guint index;

	g_hash_table_remove(self->inheritors, GINT_TO_POINTER(tid));
	if (!g_ptr_array_find(self->hosts, host_of(self, tid), &index))
		return NULL;

	const uint64_t before_ns = clock_now_ns();
	/* The new events first, so that the breakpoints never go. */
	struct host_thread *old = g_ptr_array_steal_index(self->hosts, index);
	struct error *error = attachment_refresh(self);

	*has_lapsed = !attachment_has_live_host_from(self, before_ns);
	host_unref(old);
	return error;
}

static gboolean is_alive(void *tid, G_GNUC_UNUSED void *source, G_GNUC_UNUSED void *unused)
{
	return thread_has_memory(GPOINTER_TO_INT(tid));
}

bool attachment_has_complete_inheritor(const struct attachment *self)
{
	return self->copies_are_complete && g_hash_table_find(self->inheritors, is_alive, NULL);
}

void attachment_after_exec(struct attachment *self)
{
	self->copies_are_complete = false;
	attachment_forget_inheritors(self);
	for (guint i = self->hosts->len; i--;) {
		const pid_t tid = ((const struct host_thread *)self->hosts->pdata[i])->tid;

		if (tid != self->pid)
			error_log_debug(attachment_replace_host(self, tid, &(bool){ false }));
	}
}

static bool had_events(const struct host_thread *host, uint64_t time_ns)
{
	return host->ancestor || host->opened_ns < time_ns - (host->is_latecomer ? FORK_NS : 0);
}

static struct host_thread *source_of_inheritor(const struct attachment *self, pid_t tid)
{
	return g_hash_table_lookup(self->inheritors, GINT_TO_POINTER(tid));
}

/* Copies are passed on, so a task's copies stem from its earliest ancestor. NULL for none. */
static struct host_thread *first_ancestor(const struct attachment *self, pid_t creator,
					  uint64_t time_ns)
{
	struct host_thread *source = host_of(self, creator);

	if (!source || !had_events(source, time_ns))
		source = source_of_inheritor(self, creator);
	return source && source->ancestor ? source->ancestor : source;
}

static void add_host(struct attachment *self, pid_t tid, struct host_thread *ancestor)
{
	if (!host_of(self, tid))
		g_ptr_array_add(self->hosts, host_new(tid));

	struct host_thread *host = host_of(self, tid);

	host->ancestor = host->ancestor ?: g_rc_box_acquire(ancestor);
}

/* An inheritor has no events of its own, so it keeps open the newest that its creator passed on. */
static void add_inheritor(struct attachment *self, pid_t tid, pid_t creator, uint64_t time_ns)
{
	struct host_thread *own = host_of(self, creator);
	struct host_thread *source = source_of_inheritor(self, creator);

	if (!source || (own && own->opened_ns < time_ns - CLONE_NS))
		source = own;
	if (!perf_events_may_swap())
		g_hash_table_insert(self->inheritors, GINT_TO_POINTER(tid),
				    g_rc_box_acquire(source));
}

bool attachment_inherit(struct attachment *child, const struct attachment *parent, pid_t tid,
			uint64_t time_ns)
{
	struct host_thread *ancestor = first_ancestor(parent, tid, time_ns);

	attachment_add_all(child, parent);
	if (ancestor)
		add_host(child, child->pid, ancestor);
	return ancestor;
}

void attachment_add_thread(struct attachment *self, pid_t tid, pid_t creator, uint64_t time_ns)
{
	struct host_thread *ancestor = first_ancestor(self, creator, time_ns);

	if (!ancestor || !self->is_heritable)
		return;
	/* The thread may have become a host before its TASK_FORK came. */
	if (host_of(self, tid) || self->hosts->len < self->wanted_threads)
		add_host(self, tid, ancestor);
	else
		add_inheritor(self, tid, creator, time_ns);
}

void attachment_forget_inheritors(struct attachment *self)
{
	g_hash_table_remove_all(self->inheritors);
}

bool attachment_has_host_from(const struct attachment *self, uint64_t time_ns)
{
	for (guint i = 0; i < self->hosts->len; i++)
		if (first_ancestor(self, ((struct host_thread *)self->hosts->pdata[i])->tid,
				   time_ns))
			return true;
	return false;
}

bool attachment_was_at_risk(const struct attachment *self, pid_t tid, uint64_t time_ns)
{
	const struct host_thread *host = host_of(self, tid);

	return host && host->ancestor && host->opened_ns > time_ns && perf_events_may_swap();
}

bool attachment_has_live_host_from(const struct attachment *self, uint64_t time_ns)
{
	for (guint i = 0; i < self->hosts->len; i++) {
		const struct host_thread *host = self->hosts->pdata[i];

		if (host->opened_ns < time_ns && thread_has_memory(host->tid))
			return true;
	}
	return false;
}

void attachment_add_host(struct attachment *self, pid_t tid)
{
	/* A new host must not hide that all the other hosts have exited. */
	if (self->is_heritable && !host_of(self, tid) && self->hosts->len < MAX_HOSTS &&
	    attachment_has_live_host_from(self, NEVER))
		open_on(self, tid, true);
}

void attachment_move_to_front(struct attachment *self)
{
	struct attachment plain = *self;

	g_clear_pointer(&self->front, host_unref);
	plain.is_heritable = false;
	self->front = host_new(process_live_thread(self->pid));
	open_missing(&plain, self->front);
}

void attachment_renew(struct attachment *self)
{
	g_clear_pointer(&self->front, host_unref);
	for (guint i = 0; i < self->hosts->len; i++) {
		struct host_thread *old = self->hosts->pdata[i];
		struct host_thread *host = host_new(old->tid);

		if (open_missing(self, host)) {
			host_unref(host);
			continue;
		}
		self->hosts->pdata[i] = host;
		g_hash_table_insert(self->inheritors, GINT_TO_POINTER(old->tid), old);
	}
}

static gboolean has_former_source(G_GNUC_UNUSED void *tid, void *source, void *hosts)
{
	return !g_ptr_array_find(hosts, source, NULL);
}

void attachment_close_old(struct attachment *self)
{
	g_hash_table_foreach_remove(self->inheritors, has_former_source, self->hosts);
}
