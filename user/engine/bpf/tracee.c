#include "engine/bpf/tracee.h"

#include <errno.h>
#include <linux/kcmp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "engine/bpf/reach.h"

/* Unless a thread waits for us at its exit, others must carry the probes until we have heard. */
enum {
	CARRIERS_IF_HELD = 1,
	CARRIERS_IF_FREE = 4
};

static void tracee_free(void *data)
{
	struct tracee *tracee = data;

	cover_clear(&tracee->cover);
	close_fd(&tracee->pidfd);
	g_free(tracee);
}

void tracees_init(struct tracees *tracees, const struct engine_settings *settings,
		  struct probes *probes, struct slots *slots, const struct programs *programs)
{
	*tracees = (struct tracees){ .settings = settings,
				     .probes = probes,
				     .slots = slots,
				     .programs = programs,
				     .by_pid = g_hash_table_new_full(NULL, NULL, NULL, tracee_free),
				     .ended = g_ptr_array_new(),
				     .deaths = epoll_create1(EPOLL_CLOEXEC) };
}

void tracees_clear(struct tracees *tracees)
{
	if (!tracees->by_pid)
		return;
	g_clear_pointer(&tracees->by_pid, g_hash_table_unref);
	g_ptr_array_unref(tracees->ended);
	close_fd(&tracees->deaths);
}

struct tracee *tracees_find(const struct tracees *tracees, pid_t pid)
{
	return g_hash_table_lookup(tracees->by_pid, GINT_TO_POINTER(pid));
}

struct tracee *tracee_new(struct tracees *tracees, pid_t pid, bool is_held)
{
	struct tracee *tracee = tracees_find(tracees, pid);

	if (tracee) /* its pid has been given out again */
		tracee_remove(tracees, tracee);
	tracee = g_new0(struct tracee, 1);
	tracee->pid = pid;
	tracee->pidfd = -1;
	tracee->is_held = true;
	cover_init(&tracee->cover, pid, CARRIERS_IF_HELD);
	g_hash_table_insert(tracees->by_pid, GINT_TO_POINTER(pid), tracee);
	if (!is_held)
		tracee_let_go(tracees, tracee);
	return tracee;
}

void tracee_let_go(struct tracees *tracees, struct tracee *tracee)
{
	struct epoll_event death = { .events = EPOLLIN, .data.u32 = tracee->pid };

	tracee->is_held = false;
	tracee->cover.wanted_threads = CARRIERS_IF_FREE;
	tracee->pidfd = (int)syscall(SYS_pidfd_open, tracee->pid, 0);
	/* If it is gone already, something that is always readable stands in. */
	if (tracee->pidfd < 0)
		tracee->pidfd = eventfd(1, EFD_CLOEXEC);
	epoll_ctl(tracees->deaths, EPOLL_CTL_ADD, tracee->pidfd, &death);
}

static void end_image(struct tracees *tracees, struct tracee *tracee, enum ending ending)
{
	struct image *image = g_steal_pointer(&tracee->image);

	if (!image)
		return;
	if (image->process->ending == ENDING_RUNNING)
		image->process->ending = ending;
	image->process->end_ns = recording_now_ns(tracees->settings->recording);
	g_ptr_array_add(tracees->ended, image);
}

void tracee_remove(struct tracees *tracees, struct tracee *tracee)
{
	end_image(tracees, tracee, ENDING_GONE);
	g_hash_table_remove(tracees->by_pid, GINT_TO_POINTER(tracee->pid));
}

void image_state_free(struct image_state *state)
{
	g_array_unref(state->probed);
	g_free(state);
}

static void note_traits(struct image *image, const struct code_mapping *code)
{
	const struct object_traits *traits = object_traits(code->object);
	struct image_state *state = image->engine_state;

	state->allocators |= traits->allocators;
	state->needs_ptrace |= traits->needs_ptrace;
	/* The C libraries come first in the list, and any other allocator overrides them. */
	state->exported_malloc = MAX(state->exported_malloc, traits->exported_malloc);
	if (traits->is_loader && !state->loader.object)
		state->loader = *code;
}

static void note_sites(struct image *image, const struct probe_set *set)
{
	struct image_state *state = image->engine_state;

	for (guint i = 0; i < set->sites->len; i++) {
		const struct call_shape *shape =
			&g_array_index(set->sites, struct probe_site, i).shape;

		image->sees_maps |= shape->action == CALL_MMAP;
		state->has_loader_hook |= shape->action == CALL_LOADER_CHANGE;
		if (shape->action == CALL_LOCK_WAIT)
			state->lockers |= 1U << shape->allocator;
	}
}

static bool is_probed(const struct image_state *state, const struct object *object)
{
	for (guint i = 0; i < state->probed->len; i++)
		if (g_array_index(state->probed, struct code_mapping, i).object == object)
			return true;
	return false;
}

/* Adds the object's events to the cover. *is_new is set if the process did not have them all. */
static struct error *take_in(struct tracees *tracees, struct tracee *tracee, uint64_t time_ns,
			     const struct code_mapping *code, bool *is_new)
{
	struct image_state *state = tracee->image->engine_state;
	const struct probe_set *set;

	address_space_map(tracee->image->space, time_ns, code);
	state->code_mappings++;
	state->has_missed_code |= code->object && code->object->is_unreadable;
	if (!code->object || !code->object->elf || is_probed(state, code->object))
		return NULL;
	if (elf_file_header(code->object->elf)->e_ident[EI_CLASS] != ELFCLASS64)
		return error_hint(error_new("it is a 32-bit program, which heaptap cannot trace"),
				  "trace a 64-bit build of it");
	note_traits(tracee->image, code);
	if (!object_traits(code->object)->entry_points->len)
		return NULL;
	TRY(probes_of_object(tracees->probes, code->object, &set));
	g_array_append_val(state->probed, *code);
	note_sites(tracee->image, set);
	tracees->settings->recording->profile->losses[LOSS_ENTRY_UNPROBED] += set->unplaced;
	for (guint i = 0; i < set->events->len; i++) {
		struct probe_event *event = set->events->pdata[i];

		/*
		 * A debugger has its own breakpoint in the loader of the processes that it starts.
		 */
		if (tracee->is_held || !event->is_loader_hook)
			*is_new |= cover_add(&tracee->cover, event);
	}
	return NULL;
}

static struct error *scan(struct tracees *tracees, struct tracee *tracee, uint64_t time_ns,
			  bool *has_new_probes)
{
	g_autoptr(GArray) mappings = NULL;

	TRY(object_cache_scan(tracees->settings->recording->objects, tracee->pid,
			      tracee->image->root, &mappings));
	if (!mappings->len)
		return error_errno(ESRCH, "pid %d has no memory", tracee->pid);
	for (guint i = 0; i < mappings->len; i++)
		TRY(take_in(tracees, tracee, time_ns,
			    &g_array_index(mappings, struct code_mapping, i), has_new_probes));
	return cover_refresh(&tracee->cover);
}

static struct error *give_up(struct tracees *tracees, struct image *image, struct error *error)
{
	if (error)
		recording_mark_untraced(tracees->settings->recording, image->process,
					error->errnum == ESRCH ? ENDED_TOO_SOON : error->message);
	return error;
}

static struct error *start_counting(struct tracees *tracees, struct tracee *tracee)
{
	struct image *image = tracee->image;
	struct image_state *state = image->engine_state;
	bool has_new_probes = false;

	TRY(slots_take(tracees->slots, tracee->pid, &state->slot));
	state->slot->image = image;
	/* Sites go live one by one, so counting waits for the last, unless they all were there. */
	state->slot->counts->is_counting = tracee->cover.carriers->len > 0;
	TRY(scan(tracees, tracee, 0, &has_new_probes));
	if (tracee->is_held && image->process->origin == ORIGIN_FORK)
		state->slot->counts->loader_holds = HOLD_ALWAYS;
	state->slot->counts->is_counting = true;
	if (!tracee->is_held && image->process->origin != ORIGIN_ATTACH)
		state->is_late = state->slot->counts->was_called_early ||
				 (image->process->origin == ORIGIN_EXEC && has_new_probes);
	return NULL;
}

struct error *tracee_start_image(struct tracees *tracees, struct tracee *tracee, enum origin origin,
				 const struct image *parent)
{
	struct image_state *state = g_new0(struct image_state, 1);

	end_image(tracees, tracee, ENDING_EXEC);
	state->probed = g_array_new(FALSE, FALSE, sizeof(struct code_mapping));
	state->bytes_at_gap = UNMEASURED;
	tracee->image =
		recording_start_image(tracees->settings->recording, tracee->pid, origin, parent);
	tracee->image->engine_state = state;
	tracee->is_execing = false;
	cover_after_exec(&tracee->cover);
	return give_up(tracees, tracee->image, start_counting(tracees, tracee));
}

/* A process that has just ended needs no probes. */
static void give_up_unless_gone(struct tracees *tracees, struct tracee *tracee, struct error *error)
{
	if (error && error->errnum != ESRCH && tracee->image)
		give_up(tracees, tracee->image, error);
	failed(error);
}

static void settle_new_probes(struct tracees *tracees, struct tracee *tracee, struct error *error,
			      bool has_new_probes)
{
	struct image_state *state = tracee->image->engine_state;
	const bool has_waited = state->is_loading || (tracee->is_held && state->has_loader_hook &&
						      !state->slot->counts->has_outrun_reader);

	state->is_late |= has_new_probes && !has_waited;
	give_up_unless_gone(tracees, tracee, error);
}

void tracee_add_code(struct tracees *tracees, struct tracee *tracee, uint64_t time_ns,
		     const struct mapping *mapping)
{
	if (!tracee->image || tracee->is_execing || tracee->image->process->untraced_reason)
		return;

	const struct code_mapping code = object_cache_resolve(
		tracees->settings->recording->objects, tracee->pid, tracee->image->root, mapping);
	bool has_new_probes = false;
	struct error *error = take_in(tracees, tracee, time_ns, &code, &has_new_probes);

	if (!error && has_new_probes)
		error = cover_refresh(&tracee->cover);
	settle_new_probes(tracees, tracee, error, has_new_probes);
}

void tracee_rescan(struct tracees *tracees, struct tracee *tracee)
{
	bool has_new_probes = false;

	if (!tracee->image || tracee->is_execing || tracee->image->process->untraced_reason)
		return;

	struct error *error = scan(tracees, tracee, recording_now_ns(tracees->settings->recording),
				   &has_new_probes);

	settle_new_probes(tracees, tracee, error, has_new_probes);
}

bool is_allocator_code(const struct image *image, uint64_t address)
{
	const GArray *probed = ((const struct image_state *)image->engine_state)->probed;

	for (guint i = 0; i < probed->len; i++) {
		const struct code_mapping *code = &g_array_index(probed, struct code_mapping, i);
		const struct object_traits *traits = object_traits(code->object);

		if (address >= code->start && address < code->end)
			return is_allocator_library(traits);
	}
	return false;
}

uint64_t image_turnover(const struct image_state *state)
{
	return state->slot ? state->slot->counts->allocated_bytes + state->slot->counts->freed_bytes
			   : 0;
}

void tracee_expect_stack(const struct tracees *tracees, const struct tracee *tracee, uint64_t top)
{
	const struct image_state *state = tracee->image ? tracee->image->engine_state : NULL;

	if (state && state->slot)
		reach_expect(tracees->programs, state->slot, top);
}

void tracee_thread_ended(struct tracees *tracees, struct tracee *tracee, pid_t tid)
{
	struct image_state *state = tracee->image ? tracee->image->engine_state : NULL;
	bool has_lapsed = false;

	give_up_unless_gone(tracees, tracee, cover_relieve(&tracee->cover, tid, &has_lapsed));
	if (has_lapsed && state && state->bytes_at_gap == UNMEASURED)
		state->bytes_at_gap = image_turnover(state);
}

bool shares_memory(pid_t one, pid_t other, bool guess)
{
	const long order = syscall(SYS_kcmp, one, other, KCMP_VM, 0, 0);

	return order < 0 ? guess : !order;
}
