#include "engine/bpf/probes/attachment.h"

#include <errno.h>

#include "base/clock.h"
#include "engine/bpf/probes/perf_event.h"
#include "target/process.h"

#define NEVER UINT64_MAX
#define MAX_CARRIERS 128
/* A new task gets its copies first, and its notice up to this much later. */
#define CLONE_NS (100 * NS_PER_MS)
#define FORK_NS NS_PER_S

/* Counted, since its children's copies go when its events are closed. */
struct carrier {
	pid_t tid;
	bool is_gone;
	bool is_latecomer; /* it may have been amid a fork when its events were opened */
	int swap_guard;
	GPtrArray *openings;	  /* one for each of the cover's events */
	uint64_t opened_ns;	  /* or NEVER */
	struct carrier *ancestor; /* if it had copies of that one's events until then */
};

static struct carrier *carrier_new(pid_t tid)
{
	struct carrier *carrier = g_rc_box_new(struct carrier);

	*carrier = (struct carrier){ .tid = tid,
				     .swap_guard = -1,
				     .openings = g_ptr_array_new_with_free_func(
					     (GDestroyNotify)probe_opening_close),
				     .opened_ns = NEVER };
	return carrier;
}

static void carrier_unref(void *carrier);

static void carrier_clear(void *data)
{
	struct carrier *carrier = data;

	g_ptr_array_unref(carrier->openings);
	close_fd(&carrier->swap_guard);
	g_clear_pointer(&carrier->ancestor, carrier_unref);
}

static void carrier_unref(void *carrier)
{
	g_rc_box_release_full(carrier, carrier_clear);
}

void cover_init(struct cover *cover, pid_t pid, unsigned wanted_threads, bool is_heritable)
{
	*cover = (struct cover){ .pid = pid,
				 .wanted_threads = wanted_threads,
				 .is_heritable = is_heritable,
				 .events = g_ptr_array_new(),
				 .carriers = g_ptr_array_new_with_free_func(carrier_unref),
				 .heirs = g_hash_table_new_full(NULL, NULL, NULL, carrier_unref) };
}

void cover_clear(struct cover *cover)
{
	g_clear_pointer(&cover->front, carrier_unref);
	g_ptr_array_unref(cover->carriers);
	g_ptr_array_unref(cover->events);
	g_hash_table_unref(cover->heirs);
}

bool cover_add(struct cover *cover, struct probe_event *event)
{
	if (g_ptr_array_find(cover->events, event, NULL))
		return false;
	g_ptr_array_add(cover->events, event);
	return true;
}

void cover_add_all(struct cover *child, const struct cover *parent)
{
	for (guint i = 0; i < parent->events->len; i++)
		if (!((const struct probe_event *)parent->events->pdata[i])->is_loader_hook)
			cover_add(child, parent->events->pdata[i]);
}

static struct carrier *carrier_of(const struct cover *cover, pid_t tid)
{
	for (guint i = 0; i < cover->carriers->len; i++)
		if (((const struct carrier *)cover->carriers->pdata[i])->tid == tid)
			return cover->carriers->pdata[i];
	return NULL;
}

/* Returns 0 or an errno. */
static int open_missing(const struct cover *cover, struct carrier *carrier)
{
	if (carrier->swap_guard < 0 && cover->is_heritable && perf_events_may_swap()) {
		carrier->swap_guard = perf_event_prevent_swaps(carrier->tid);
		if (carrier->swap_guard < 0)
			return errno;
	}
	while (carrier->openings->len < cover->events->len) {
		struct probe_event *event = cover->events->pdata[carrier->openings->len];
		/* A debugger has its own breakpoint in the loader of what it starts. */
		struct probe_opening *opening = probe_event_open(
			event, carrier->tid, cover->is_heritable && !event->is_loader_hook);

		if (!opening)
			return errno;
		g_ptr_array_add(carrier->openings, opening);
	}
	if (carrier->opened_ns == NEVER)
		carrier->opened_ns = clock_now_ns();
	return 0;
}

/* Returns 0 or an errno. */
static int open_on(struct cover *cover, pid_t tid, bool is_latecomer)
{
	struct carrier *carrier = carrier_new(tid);
	const int cause = open_missing(cover, carrier);

	if (cause) {
		carrier_unref(carrier);
		return cause;
	}
	carrier->is_latecomer = is_latecomer;
	g_ptr_array_add(cover->carriers, carrier);
	return 0;
}

/* The oldest threads come first, and are the likeliest to stay. */
static int recruit(struct cover *cover, unsigned count)
{
	g_autoptr(GArray) threads = process_threads(cover->pid);
	const bool are_latecomers = count;

	for (guint i = 0; i < threads->len && count < cover->wanted_threads; i++) {
		const pid_t tid = g_array_index(threads, pid_t, i);

		if (carrier_of(cover, tid))
			continue;

		const int cause = open_on(cover, tid, are_latecomers);

		if (cause && cause != ESRCH)
			return cause;
		count += !cause;
	}
	return count ? 0 : ESRCH;
}

struct error *cover_refresh(struct cover *cover)
{
	unsigned count = 0;
	int cause = 0;

	if (!cover->events->len)
		return NULL;
	/* One that is gone stays until its notice, for the sake of those that come before. */
	for (guint i = 0; i < cover->carriers->len && !cause; i++) {
		struct carrier *carrier = cover->carriers->pdata[i];
		const int outcome = carrier->is_gone ? ESRCH : open_missing(cover, carrier);

		carrier->is_gone = outcome == ESRCH;
		count += !outcome;
		cause = carrier->is_gone ? 0 : outcome;
	}
	if (!cause && count < cover->wanted_threads)
		cause = recruit(cover, count);
	if (!cause)
		return NULL;
	return error_hint(error_errno(cause, "cannot put probes on pid %d", cover->pid),
			  cause == EMFILE ? "raise 'ulimit -Hn'" : "see 'heaptap doctor %d'",
			  cover->pid);
}

GArray *cover_dead_carriers(const struct cover *cover)
{
	GArray *dead = g_array_new(FALSE, FALSE, sizeof(pid_t));

	for (guint i = 0; i < cover->carriers->len; i++) {
		const struct carrier *carrier = cover->carriers->pdata[i];

		if (!thread_has_memory(carrier->tid))
			g_array_append_val(dead, carrier->tid);
	}
	return dead;
}

struct error *cover_relieve(struct cover *cover, pid_t tid, bool *has_lapsed)
{
	guint index;

	g_hash_table_remove(cover->heirs, GINT_TO_POINTER(tid));
	if (!g_ptr_array_find(cover->carriers, carrier_of(cover, tid), &index))
		return NULL;

	g_autoptr(GArray) dead = cover_dead_carriers(cover);

	*has_lapsed = dead->len == cover->carriers->len;

	/* The new events first, so that the breakpoints never go. */
	struct carrier *old = g_ptr_array_steal_index(cover->carriers, index);
	struct error *error = cover_refresh(cover);

	carrier_unref(old);
	return error;
}

void cover_after_exec(struct cover *cover)
{
	cover_forget_heirs(cover);
	for (guint i = cover->carriers->len; i--;) {
		const pid_t tid = ((const struct carrier *)cover->carriers->pdata[i])->tid;

		if (tid != cover->pid)
			failed(cover_relieve(cover, tid, &(bool){ false }));
	}
}

static bool had_events(const struct carrier *carrier, uint64_t time_ns)
{
	return carrier->ancestor ||
	       carrier->opened_ns < time_ns - (carrier->is_latecomer ? FORK_NS : 0);
}

static struct carrier *source_of_heir(const struct cover *cover, pid_t tid)
{
	return g_hash_table_lookup(cover->heirs, GINT_TO_POINTER(tid));
}

/* Copies are passed on, so a task has those of the first carrier in its line. NULL for none. */
static struct carrier *first_in_line(const struct cover *cover, pid_t creator, uint64_t time_ns)
{
	struct carrier *source = carrier_of(cover, creator);

	if (!source || !had_events(source, time_ns))
		source = source_of_heir(cover, creator);
	return source && source->ancestor ? source->ancestor : source;
}

static void add_carrier(struct cover *cover, pid_t tid, struct carrier *ancestor)
{
	if (!carrier_of(cover, tid))
		g_ptr_array_add(cover->carriers, carrier_new(tid));

	struct carrier *carrier = carrier_of(cover, tid);

	carrier->ancestor = carrier->ancestor ?: g_rc_box_acquire(ancestor);
}

/* It may never get events of its own, so it holds the newest that its creator passed on. */
static void add_heir(struct cover *cover, pid_t tid, pid_t creator, uint64_t time_ns)
{
	struct carrier *own = carrier_of(cover, creator);
	struct carrier *source = source_of_heir(cover, creator);

	if (!source || (own && own->opened_ns < time_ns - CLONE_NS))
		source = own;
	if (!perf_events_may_swap())
		g_hash_table_insert(cover->heirs, GINT_TO_POINTER(tid), g_rc_box_acquire(source));
}

bool cover_inherit(struct cover *child, const struct cover *parent, pid_t tid, uint64_t time_ns)
{
	struct carrier *ancestor = first_in_line(parent, tid, time_ns);

	cover_add_all(child, parent);
	if (ancestor)
		add_carrier(child, child->pid, ancestor);
	return ancestor;
}

void cover_add_thread(struct cover *cover, pid_t tid, pid_t creator, uint64_t time_ns)
{
	struct carrier *ancestor = first_in_line(cover, creator, time_ns);

	if (!ancestor || !cover->is_heritable)
		return;
	/* It may have been recruited before its notice came. */
	if (carrier_of(cover, tid) || cover->carriers->len < cover->wanted_threads)
		add_carrier(cover, tid, ancestor);
	else
		add_heir(cover, tid, creator, time_ns);
}

void cover_forget_heirs(struct cover *cover)
{
	g_hash_table_remove_all(cover->heirs);
}

bool cover_dates_from(const struct cover *cover, uint64_t time_ns)
{
	for (guint i = 0; i < cover->carriers->len; i++)
		if (first_in_line(cover, ((struct carrier *)cover->carriers->pdata[i])->tid,
				  time_ns))
			return true;
	return false;
}

bool cover_was_at_risk(const struct cover *cover, pid_t tid, uint64_t time_ns)
{
	const struct carrier *carrier = carrier_of(cover, tid);

	return carrier && carrier->ancestor && carrier->opened_ns > time_ns &&
	       perf_events_may_swap();
}

bool cover_has_held_since(const struct cover *cover, uint64_t time_ns)
{
	for (guint i = 0; i < cover->carriers->len; i++) {
		const struct carrier *carrier = cover->carriers->pdata[i];

		if (carrier->opened_ns < time_ns && thread_has_memory(carrier->tid))
			return true;
	}
	return false;
}

void cover_enlist(struct cover *cover, pid_t tid)
{
	/* A newcomer must not hide that all the others have exited. */
	if (cover->is_heritable && !carrier_of(cover, tid) && cover->carriers->len < MAX_CARRIERS &&
	    cover_has_held_since(cover, NEVER))
		open_on(cover, tid, true);
}

void cover_move_to_front(struct cover *cover)
{
	struct cover plain = *cover;

	g_clear_pointer(&cover->front, carrier_unref);
	plain.is_heritable = false;
	cover->front = carrier_new(process_live_thread(cover->pid));
	open_missing(&plain, cover->front);
}

void cover_renew(struct cover *cover)
{
	g_clear_pointer(&cover->front, carrier_unref);
	for (guint i = 0; i < cover->carriers->len; i++) {
		struct carrier *old = cover->carriers->pdata[i];
		struct carrier *carrier = carrier_new(old->tid);

		if (open_missing(cover, carrier)) {
			carrier_unref(carrier);
			continue;
		}
		cover->carriers->pdata[i] = carrier;
		g_hash_table_insert(cover->heirs, GINT_TO_POINTER(old->tid), old);
	}
}

static gboolean has_former_source(G_GNUC_UNUSED void *tid, void *source, void *carriers)
{
	return !g_ptr_array_find(carriers, source, NULL);
}

void cover_retire(struct cover *cover)
{
	g_hash_table_foreach_remove(cover->heirs, has_former_source, cover->carriers);
}
