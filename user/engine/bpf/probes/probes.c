#include "engine/bpf/probes/probes.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>

#include "base/each.h"
#include "base/log.h"
#include "target/process.h"

#define SLOW_TO_CLOSE 50
#define THREAD_END_POLL_US 50

struct probes {
	struct programs *programs;
	struct tracefs *tracefs;
	bool return_probes_are_safe;
	bool defers;
	struct probe_costs costs;
	GPtrArray *sets;
	GPtrArray *events;
	GPtrArray *ended_gates; /* their events, until those are removed */
	GHashTable *set_of_object;
	GHashTable *set_of_gate; /* by descriptor */
	struct site_slot lanes[MAX_LANES][SITE_SLOTS];
};

struct probe_opening {
	struct probe_event *event;
	int fd;	    /* -1 once the event is removed */
	GList link; /* in the event's openings */
};

/* A file has one event for each group. Returns come first, so that every call seen also ends. */
enum {
	GROUP_RETURNS,
	GROUP_LOADER,
	GROUP_FIRST_LANE,
	GROUP_COUNT = GROUP_FIRST_LANE + MAX_LANES
};

static void probe_set_free(void *data)
{
	struct probe_set *set = data;

	g_array_unref(set->sites);
	g_ptr_array_unref(set->events);
	g_free(set);
}

struct probes *probes_new(struct programs *programs, struct tracefs *tracefs,
			  const struct probe_costs *costs, bool return_probes_are_safe)
{
	struct probes *probes = g_new0(struct probes, 1);

	probes->tracefs = tracefs;
	probes->costs = *costs;
	probes->programs = programs;
	probes->return_probes_are_safe = return_probes_are_safe;
	probes->sets = g_ptr_array_new_with_free_func(probe_set_free);
	probes->events = g_ptr_array_new_with_free_func(g_rc_box_release);
	probes->ended_gates = g_ptr_array_new();
	probes->set_of_object = g_hash_table_new(NULL, NULL);
	probes->set_of_gate = g_hash_table_new(NULL, NULL);
	return probes;
}

static void finish_removal(void *context)
{
	struct probe_event *event = context;

	close_fd(&event->anchor);
	tracefs_remove(event->probes->tracefs, event->id);
}

/* A removal waits a tenth of a second for the kernel, and removals partly overlap. */
static void start_removal(struct probe_event *event)
{
	if (event->is_removed)
		return;
	event->is_removed = true;
	event->is_behind = false;
	for (GList *link = event->openings.head; link; link = link->next)
		close_fd(&((struct probe_opening *)link->data)->fd);
	job_start(&event->removal, finish_removal, event);
}

static void await_removals(const GPtrArray *events)
{
	for (guint i = 0; i < events->len; i++)
		job_wait(&((struct probe_event *)events->pdata[i])->removal);
}

void probes_remove(struct probes *probes, struct object *object)
{
	const struct probe_set *set = g_hash_table_lookup(probes->set_of_object, object);

	/* A thread that has ended keeps its stack until it is waited for. */
	for (guint i = 0; i < probes->events->len; i++) {
		struct probe_event *event = probes->events->pdata[i];

		if (!event->removal.is_running)
			job_wait(&event->removal);
	}
	/* Returns go last, so that every call that is seen to begin is seen to end. */
	for (guint i = set->events->len; i--;)
		start_removal(set->events->pdata[i]);
	object->has_probes = false;
}

void probes_free(struct probes *probes)
{
	if (!probes)
		return;

	unsigned remaining = 0;

	for (guint i = 0; i < probes->events->len; i++) {
		struct probe_event *event = probes->events->pdata[i];

		remaining += !event->is_removed;
		start_removal(event);
	}
	if (remaining >= SLOW_TO_CLOSE)
		log_notice("removing the probes of many files; the kernel needs a while for that");
	await_removals(probes->events);
	g_hash_table_unref(probes->set_of_object);
	g_hash_table_unref(probes->set_of_gate);
	g_ptr_array_unref(probes->ended_gates);
	g_ptr_array_unref(probes->events);
	g_ptr_array_unref(probes->sets);
	g_free(probes);
}

static struct site_slot describe(const struct probes *probes, const struct probe_site *site)
{
	return (struct site_slot){
		site->shape,
		(site->is_emulated ? probes->costs.emulated_ns : probes->costs.stepped_ns) +
			(site->wants_return_probe ? probes->costs.emulated_ns : 0),
	};
}

/* Whether the lane's slot for the site is free, or says the same already. */
static bool fits(const struct probes *probes, unsigned lane, const struct probe_site *site)
{
	const struct site_slot *slot = &probes->lanes[lane][site->file_offset % SITE_SLOTS];
	const struct site_slot wanted = describe(probes, site);

	return slot->shape.action == CALL_NONE || memcmp(slot, &wanted, sizeof(wanted)) == 0;
}

/* Each lane that a file uses takes an event, and each event is slow to close. */
static unsigned lane_for_all(const struct probes *probes, const GArray *sites)
{
	for (unsigned lane = 0; lane < MAX_LANES; lane++) {
		guint i = 0;

		while (i < sites->len &&
		       fits(probes, lane, &g_array_index(sites, struct probe_site, i)))
			i++;
		if (i == sites->len)
			return lane;
	}
	return 0;
}

/* Enters the site in the first lane, from *index on, where it fits. */
static struct error *claim_slot(struct probes *probes, const struct probe_site *site,
				unsigned *index)
{
	const uint32_t key = site->file_offset % SITE_SLOTS;
	const struct site_slot wanted = describe(probes, site);
	const struct lane *lane;

	for (unsigned tries = 0; !fits(probes, *index, site); *index = (*index + 1) % MAX_LANES)
		if (++tries == MAX_LANES)
			return error_new("the target has too many different allocators");
	TRY(programs_lane(probes->programs, *index, &lane));
	if (!map_put(lane->sites, &key, &wanted))
		return error_errno(errno, "cannot describe a site to the probes");
	probes->lanes[*index][key] = wanted;
	return NULL;
}

static struct error *define_event(struct probes *probes, struct probe_set *set, int file_fd,
				  const uint64_t *offsets, size_t count, struct probe_event event)
{
	if (!count)
		return NULL;
	TRY(tracefs_define(probes->tracefs, file_fd, offsets, count,
			   event.program == probes->programs->return_program, &event.id));
	event.probes = probes;
	event.anchor = -1;
	g_ptr_array_add(probes->events, g_rc_box_dup(sizeof(event), &event));
	g_ptr_array_add(set->events, probes->events->pdata[probes->events->len - 1]);
	return NULL;
}

/* Takes the array of sites. */
static struct error *define_set(struct probes *probes, int file_fd, GArray *sites,
				struct probe_set **out)
{
	const size_t stride = sites->len;
	const unsigned first_lane = lane_for_all(probes, sites);
	g_autofree uint64_t *offsets = g_new(uint64_t, GROUP_COUNT * stride + 1);
	size_t counts[GROUP_COUNT] = { 0 };
	int programs[GROUP_COUNT] = { [GROUP_RETURNS] = probes->programs->return_program };
	struct probe_set *set = g_new0(struct probe_set, 1);

	set->sites = sites;
	set->events = g_ptr_array_new();
	g_ptr_array_add(probes->sets, set);
	FOR_EACH(const struct probe_site, site, sites) {
		const bool is_loader = site->shape.action == CALL_LOADER_CHANGE;
		unsigned lane = first_lane;

		TRY(claim_slot(probes, site, &lane));

		const unsigned group = is_loader ? GROUP_LOADER : GROUP_FIRST_LANE + lane;

		programs[group] = probes->programs->lanes[lane].program;
		offsets[group * stride + counts[group]++] = site->file_offset;
		if (site->wants_return_probe)
			offsets[GROUP_RETURNS * stride + counts[GROUP_RETURNS]++] =
				site->file_offset;
	}
	for (unsigned group = 0; group < GROUP_COUNT; group++)
		TRY(define_event(probes, set, file_fd, &offsets[group * stride], counts[group],
				 (struct probe_event){ .program = programs[group],
						       .is_loader_hook = group == GROUP_LOADER }));
	*out = set;
	return NULL;
}

struct error *probes_of_object(struct probes *probes, struct object *object,
			       const struct probe_set **out)
{
	struct probe_set *set = g_hash_table_lookup(probes->set_of_object, object);

	if (!object->has_probes) {
		unsigned unplaced = 0;
		GArray *sites = placement_plan(object, probes->return_probes_are_safe, &unplaced);
		const int fd = elf_file_fd(object->elf);
		/* A probe holds its file's mount, and the kernel is slow to remove it. */
		AUTO_CLOSE int off_mount = object_is_on_root_mount(object)
						   ? -1
						   : target_open_off_mount(object->root, fd);

		/* With the old events still there, a call would count twice. */
		if (set)
			await_removals(set->events);
		TRY(define_set(probes, off_mount < 0 ? fd : off_mount, sites, &set));
		set->unplaced = unplaced;
		object->has_probes = true;
		g_hash_table_insert(probes->set_of_object, object, set);
	}
	*out = set;
	return NULL;
}

struct error *probes_of_gate(struct probes *probes, int file_fd, uint64_t offset,
			     const struct probe_set **out)
{
	struct probe_set *set = g_hash_table_lookup(probes->set_of_gate, GINT_TO_POINTER(file_fd));
	const struct probe_site site = {
		"gate_report", offset, { .action = CALL_ALLOCATE }, false, true
	};

	if (!set) {
		GArray *sites = g_array_new(FALSE, FALSE, sizeof(site));

		TRY(define_set(probes, file_fd, g_array_append_val(sites, site), &set));
		g_hash_table_insert(probes->set_of_gate, GINT_TO_POINTER(file_fd), set);
	}
	*out = set;
	return NULL;
}

void probes_remove_gate(struct probes *probes, int file_fd)
{
	struct probe_set *set = g_hash_table_lookup(probes->set_of_gate, GINT_TO_POINTER(file_fd));

	for (guint i = probes->ended_gates->len; i--;) {
		struct probe_event *event = probes->ended_gates->pdata[i];

		if (event->removal.is_running)
			continue;
		job_wait(&event->removal);
		g_ptr_array_remove_index_fast(probes->ended_gates, i);
		g_ptr_array_remove(probes->events, event);
	}
	if (!g_hash_table_remove(probes->set_of_gate, GINT_TO_POINTER(file_fd)))
		return;
	start_removal(set->events->pdata[0]);
	g_ptr_array_add(probes->ended_gates, set->events->pdata[0]);
	g_ptr_array_remove(probes->sets, set);
}

void probes_defer(struct probes *probes)
{
	probes->defers = true;
}

struct error *probes_apply_deferred(struct probes *probes)
{
	int cause = 0;

	probes->defers = false;
	for (guint i = 0; i < probes->events->len; i++) {
		struct probe_event *event = probes->events->pdata[i];

		if (!event->is_behind)
			continue;
		event->is_behind = false;

		/* Opening the event on ourselves makes the kernel insert the breakpoints. */
		AUTO_CLOSE int fd = tracefs_event_open(event->id, gettid(), 0);

		cause = fd < 0 ? errno : cause;
	}
	return cause ? error_errno(cause, "cannot put probes on the descendants") : NULL;
}

/* Deferred, so that heaptap's own code gets no breakpoints. Returns the thread's id. */
static void *open_anchor_on_self(void *context)
{
	struct probe_event *event = context;

	event->anchor = tracefs_event_open(event->id, gettid(), EVENT_DEFERRED);
	return GINT_TO_POINTER(gettid());
}

/*
 * An event on a thread that has ended asks for breakpoints in no process. A target that had the
 * anchor would keep its breakpoints until the anchor has closed.
 */
static void open_anchor_on_ended_thread(struct probe_event *event)
{
	GThread *thread = g_thread_try_new("anchor", open_anchor_on_self, event, NULL);
	const pid_t tid = thread ? GPOINTER_TO_INT(g_thread_join(thread)) : 0;

	while (tid && thread_has_memory(tid))
		g_usleep(THREAD_END_POLL_US);
}

static int open_descriptor(struct probe_event *event, pid_t tid, bool is_heritable)
{
	if (event->anchor < 0) {
		/* A program on a heritable event can crash Linux 6.12. */
		open_anchor_on_ended_thread(event);
		if (event->anchor < 0)
			event->anchor = tracefs_event_open(event->id, tid, 0);
		if (event->anchor < 0)
			return -1;
		if (ioctl(event->anchor, PERF_EVENT_IOC_SET_BPF, event->program)) {
			const int cause = errno;

			close_fd(&event->anchor);
			errno = cause;
			return -1;
		}
	}
	event->is_behind |= event->probes->defers;
	return tracefs_event_open(event->id, tid,
				  (is_heritable ? EVENT_HERITABLE : 0) |
					  (event->probes->defers ? EVENT_DEFERRED : 0));
}

struct probe_opening *probe_event_open(struct probe_event *event, pid_t tid, bool is_heritable)
{
	const int fd = event->is_removed ? -1 : open_descriptor(event, tid, is_heritable);

	if (fd < 0 && !event->is_removed)
		return NULL;

	struct probe_opening *opening = g_new(struct probe_opening, 1);

	*opening = (struct probe_opening){ .event = g_rc_box_acquire(event),
					   .fd = fd,
					   .link.data = opening };
	g_queue_push_tail_link(&event->openings, &opening->link);
	return opening;
}

void probe_opening_close(struct probe_opening *opening)
{
	g_queue_unlink(&opening->event->openings, &opening->link);
	close_fd(&opening->fd);
	g_rc_box_release(opening->event);
	g_free(opening);
}
