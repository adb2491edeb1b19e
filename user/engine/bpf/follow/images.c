#include "engine/bpf/follow/images.h"

#include <errno.h>

#include "base/clock.h"
#include "engine/bpf/inject/gates.h"
#include "engine/bpf/maps/stack_extent.h"
#include "memory/allocators/in_use.h"
#include "memory/allocators/reader.h"
#include "target/process.h"

void image_state_free(struct image_state *state)
{
	g_array_unref(state->probed);
	g_free(state);
}

static void note_traits(struct image *image, const struct code_mapping *code)
{
	const struct object_traits *traits = object_traits(code->object);
	struct image_state *state = state_of(image);

	state->allocators |= traits->allocators;
	state->needs_ptrace |= traits->needs_ptrace;
	if (state->slot)
		state->slot->counts->needs_ptrace = state->needs_ptrace;
	if (traits->is_loader && !state->loader.object)
		state->loader = *code;
}

static void note_sites(struct image *image, const struct probe_set *set)
{
	struct image_state *state = state_of(image);

	FOR_EACH(const struct probe_site, site, set->sites) {
		image->sees_maps |= site->shape.action == CALL_MMAP;
		state->has_loader_hook |= site->shape.action == CALL_LOADER_CHANGE;
		if (site->shape.action == CALL_LOCK_WAIT)
			state->lockers |= 1U << site->shape.allocator;
	}
}

static bool is_probed(const struct image_state *state, const struct object *object)
{
	FOR_EACH(const struct code_mapping, code, state->probed)
		if (code->object == object)
			return true;
	return false;
}

/* A file that we could not open may hold an allocator. */
static bool is_unopened(const struct tracee *tracee, const struct object *object)
{
	return object->is_unreadable || (!object->size && !thread_has_memory(tracee->pid));
}

/* Returns whether any perf event is new. */
static bool add_events(struct tracee *tracee, const struct probe_set *set)
{
	bool is_new = false;

	for (guint i = 0; i < set->events->len; i++) {
		struct probe_event *event = set->events->pdata[i];

		if (tracee->is_held || !event->is_loader_hook)
			is_new |= attachment_add(&tracee->attachment, event);
	}
	return is_new;
}

static void publish_go(struct image *image)
{
	struct slot *slot = state_of(image)->slot;

	if (slot)
		slot->counts->go = address_space_go(image->space);
}

static void publish_python(struct image *image)
{
	struct slot *slot = state_of(image)->slot;

	if (slot && image->python)
		python_stacks_publish(image->python, &slot->counts->python);
	else if (slot)
		slot->counts->python.runtime = 0;
}

/* Adds the object's perf events to the attachment. Sets *is_new if the process lacked any. */
static struct error *add_mapping(struct tracees *tracees, struct tracee *tracee, uint64_t time_ns,
				 const struct code_mapping *code, bool *is_new)
{
	struct image_state *state = state_of(tracee->image);
	const struct probe_set *set;

	address_space_map(tracee->image->space, time_ns, code);
	publish_go(tracee->image);
	state->code_mappings++;
	state->has_gap |= code->object && is_unopened(tracee, code->object);
	if (!code->object || !code->object->elf || is_probed(state, code->object))
		return NULL;
	if (object_is_emulator(code->object))
		tracee_drop_probes(tracees, tracee);
	TRY(object_check_probes(code->object));
	note_traits(tracee->image, code);
	if (recording_find_python(tracees->settings->recording, tracee->image, code))
		publish_python(tracee->image);
	if (tracees->gates || !object_traits(code->object)->entry_points->len)
		return NULL;
	TRY(probes_of_object(tracees->probes, code->object, &set));
	g_array_append_val(state->probed, *code);
	state->allocator = allocator_in_use(tracee->pid, state->probed);
	note_sites(tracee->image, set);
	sink_count_loss(tracees->settings->recording->profile, LOSS_ENTRY_UNPROBED, set->unplaced);
	*is_new |= add_events(tracee, set);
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
	FOR_EACH(const struct code_mapping, code, mappings)
		TRY(add_mapping(tracees, tracee, time_ns, code, has_new_probes));
	if (tracee->image->process->origin == ORIGIN_ATTACH)
		state_of(tracee->image)->allocator = allocator_in_use(tracee->pid, mappings);
	return attachment_refresh(&tracee->attachment);
}

static struct error *untraced_on_error(struct tracees *tracees, struct image *image,
				       struct error *error)
{
	if (error)
		recording_mark_untraced(tracees->settings->recording, image->process,
					error->errnum == ESRCH ? ENDED_TOO_SOON : error->message);
	return error;
}

static struct error *start(struct tracees *tracees, struct tracee *tracee, enum origin origin,
			   const struct image *parent, uint64_t time_ns)
{
	struct image_state *state = g_new0(struct image_state, 1);

	if (tracee->image)
		tracee_take_root(tracee, tracee);
	tracee_end_image(tracees, tracee, ENDING_EXEC, time_ns);

	struct image *image =
		recording_start_image(tracees->settings->recording, tracee->pid, origin, parent);

	image->root = image->root ?: target_root_ref(tracee->last_root);
	image->process->parent_pid = image->process->parent_pid ?: tracee->parent_pid;
	image->process->start_ns = image->process->end_ns = time_ns;
	image->engine_state = state;
	state->probed = g_array_new(FALSE, FALSE, sizeof(struct code_mapping));
	state->bytes_at_gap = UNMEASURED;
	tracee->image = image;
	attachment_after_exec(&tracee->attachment);
	TRY(slots_take(tracees->slots, &state->slot));
	state->slot->image = image;
	publish_python(image);
	publish_go(image);
	return NULL;
}

static struct error *introduce(struct tracees *tracees, struct tracee *tracee)
{
	return slots_introduce(tracees->slots, state_of(tracee->image)->slot, tracee->pid);
}

static void publish_size_map(struct image *image)
{
	const struct image_state *state = state_of(image);

	state->slot->counts->size_map = state->size_map;
}

/* For a process that has blocks which we did not see allocated. Forks share their parent's map. */
static void find_size_map(const struct tracees *tracees, struct tracee *tracee,
			  const struct image *parent)
{
	struct image_state *state = state_of(tracee->image);
	struct size_map *known = parent ? &state_of(parent)->size_map : &state->size_map;

	/* Without live blocks to compare, the rounding to size classes could not be taken off. */
	if (!known->root && tracees->settings->recording->profile->has_stacks)
		*known = allocator_find_size_map(tracee->pid, state->probed);
	state->size_map = *known;
	publish_size_map(tracee->image);
}

static struct error *probe_as_found(struct tracees *tracees, struct tracee *tracee,
				    const struct image *parent, bool binds)
{
	struct slot *slot = state_of(tracee->image)->slot;

	TRY(introduce(tracees, tracee));
	if (binds) {
		TRY(slots_bind(tracees->slots, slot));
		tracee->bound_ns = clock_now_ns();
	}
	if (!tracees->gates && !tracees->settings->command)
		TRY(gates_exclude(tracees->settings->recording->objects, tracee));
	TRY(scan(tracees, tracee, 0, &(bool){ false }));
	if (tracees->gates && state_of(tracee->image)->allocators)
		TRY(gates_add(tracees->gates, tracees->probes, tracee));
	state_of(tracee->image)->gated_ns = recording_now_ns(tracees->settings->recording);
	if (tracee->image->process->origin != ORIGIN_EXEC)
		find_size_map(tracees, tracee, parent);
	if (tracee->is_held && tracee->image->process->origin == ORIGIN_FORK)
		slot->counts->loader_holds = HOLD_ALWAYS;
	slot->counts->is_counting = tracee->is_held;
	return NULL;
}

struct error *image_start_as_found(struct tracees *tracees, struct tracee *tracee,
				   enum origin origin, const struct image *parent, bool binds)
{
	const uint64_t now_ns = recording_now_ns(tracees->settings->recording);
	struct error *error = start(tracees, tracee, origin, parent, now_ns)
				      ?: probe_as_found(tracees, tracee, parent, binds);

	return untraced_on_error(tracees, tracee->image, error);
}

/* A process that has ended needs no probes, and may have counted already. */
static struct error *unless_gone(struct error *error)
{
	if (error && error->errnum == ESRCH)
		g_clear_pointer(&error, error_free);
	return error;
}

static struct error *probe_as_parent(struct tracees *tracees, struct tracee *tracee,
				     const struct image *parent)
{
	struct image_state *state = state_of(tracee->image);
	const struct image_state own = *state;

	*state = *state_of(parent);
	state->slot = own.slot;
	state->probed = g_array_append_vals(own.probed, state->probed->data, state->probed->len);
	state->is_late = false;
	state->sorted_turnover = 0;
	/* The fork may have come just before the parent's gate. */
	if (state->gated && tracee->image->process->start_ns < state->gated_ns) {
		state->gated = NULL;
		state->awaits_gate = true;
		state->gate_due_ns = tracee->image->process->start_ns + LOADING_NS;
	}
	if (state->gated)
		gates_add_fork(tracees->gates, tracee, parent);
	state->bytes_at_gap = UNMEASURED;
	tracee->image->sees_maps = parent->sees_maps;
	publish_size_map(tracee->image);
	TRY(unless_gone(introduce(tracees, tracee)));
	return unless_gone(attachment_refresh(&tracee->attachment));
}

struct error *image_start_as_fork(struct tracees *tracees, struct tracee *tracee,
				  const struct image *parent, uint64_t time_ns)
{
	struct error *error = start(tracees, tracee, ORIGIN_FORK, parent, time_ns)
				      ?: probe_as_parent(tracees, tracee, parent);

	if (!error && state_of(tracee->image)->awaits_gate)
		error = error_new(NOT_GATED_AFTER_EXEC);
	if (!error && parent->process->untraced_reason)
		error = error_new("%s", parent->process->untraced_reason);
	return untraced_on_error(tracees, tracee->image, error);
}

struct error *image_start_as_exec(struct tracees *tracees, struct tracee *tracee, const char *name,
				  uint64_t time_ns)
{
	struct error *error = start(tracees, tracee, ORIGIN_EXEC, NULL, time_ns)
				      ?: unless_gone(introduce(tracees, tracee));
	struct process *process = tracee->image->process;

	state_of(tracee->image)->awaits_gate = !error && tracees->gates;
	if (state_of(tracee->image)->awaits_gate) {
		state_of(tracee->image)->gate_due_ns = time_ns + LOADING_NS;
		error = error_new(NOT_GATED_AFTER_EXEC);
	}
	/* The process has gone on to another program, or ended. */
	if (!g_str_equal(process->name, name))
		process->name = process->command =
			profile_string(tracees->settings->recording->profile, name);
	return untraced_on_error(tracees, tracee->image, error);
}

/* The image of the tracee's parent, if that is still the one that forked it. */
static const struct image *forker_of(const struct tracees *tracees, const struct tracee *tracee)
{
	const struct tracee *parent = tracees_find(tracees, tracee->parent_pid);
	const struct image *image = parent ? parent->image : NULL;

	return image && image->process->start_ns <= tracee->image->process->start_ns ? image : NULL;
}

static struct error *probe_from_start(struct tracees *tracees, struct tracee *tracee)
{
	struct image_state *state = state_of(tracee->image);

	TRY(introduce(tracees, tracee));
	TRY(slots_bind(tracees->slots, state->slot));
	FOR_EACH(const struct code_mapping, code, state->probed) {
		const struct probe_set *set;

		TRY(probes_of_object(tracees->probes, code->object, &set));
		add_events(tracee, set);
	}
	TRY(attachment_refresh(&tracee->attachment));
	if (tracee->image->process->origin == ORIGIN_FORK) {
		find_size_map(tracees, tracee, forker_of(tracees, tracee));
		state->slot->counts->loader_holds = HOLD_ALWAYS;
	}
	state->slot->counts->is_counting = true;
	state->is_late = false;
	state->bytes_at_gap = UNMEASURED;
	return NULL;
}

bool image_count_from_start(struct tracees *tracees, struct tracee *tracee)
{
	const struct image_state *state = state_of(tracee->image);

	if (!state->slot || image_turnover(state))
		return false;
	tracee->is_held = true;
	tracee->hostless_ns = 0;
	error_log_debug(untraced_on_error(tracees, tracee->image,
					  unless_gone(probe_from_start(tracees, tracee))));
	return true;
}

void image_inject_late(struct tracees *tracees, struct tracee *tracee)
{
	struct recording *recording = tracees->settings->recording;
	struct process *process = tracee->image->process;
	struct image_state *state = state_of(tracee->image);

	state->gate_due_ns = 0;
	if (!state->awaits_gate) {
		struct error *error =
			unless_gone(gates_add(tracees->gates, tracees->probes, tracee));

		if (state->gated)
			sink_count_loss(recording->profile, LOSS_ENTRY_UNPROBED, failed(error));
		else
			error_log_debug(untraced_on_error(tracees, tracee->image, error));
		return;
	}
	state->awaits_gate = state->is_late = state->has_gap = false;
	state->bytes_at_gap = UNMEASURED;
	process->untraced_reason = NULL;
	recording->profile->losses[LOSS_UNTRACED]--;
	process->origin = ORIGIN_ATTACH;
	process->start_ns = process->end_ns = recording_now_ns(recording);
	if (!failed(untraced_on_error(tracees, tracee->image,
				      probe_as_found(tracees, tracee, NULL, true))))
		state->slot->counts->is_counting = true;
}

void image_discard(struct tracees *tracees, struct tracee *tracee)
{
	struct recording *recording = tracees->settings->recording;
	struct image *image = g_steal_pointer(&tracee->image);

	gates_forget(tracees->gates, tracees->probes, image);
	slots_release(tracees->slots, state_of(image)->slot, false);
	image_state_free(state_of(image));
	recording_discard_image(recording, image);
	tracee->bound_ns = 0;
}

void image_adopt_slot(struct tracees *tracees, struct image *image, struct slot *slot)
{
	struct image_state *state = state_of(image);

	if (state->slot) {
		slot->counts->main_stack_top = state->slot->counts->main_stack_top;
		slots_release(tracees->slots, state->slot, true);
	}
	state->slot = slot;
	slot->image = image;
	slot->counts->needs_ptrace = state->needs_ptrace;
	publish_size_map(image);
	publish_python(image);
	publish_go(image);
}

static void settle_new_probes(struct tracees *tracees, struct tracee *tracee, struct error *error,
			      bool has_new_probes)
{
	struct image_state *state = state_of(tracee->image);
	const bool has_waited = state->is_loading || (tracee->is_held && state->has_loader_hook &&
						      !state->slot->counts->has_outrun_reader);

	state->is_late |= has_new_probes && !has_waited;
	error_log_debug(untraced_on_error(tracees, tracee->image, unless_gone(error)));
}

void image_add_code(struct tracees *tracees, struct tracee *tracee, uint64_t time_ns,
		    const struct mapping *mapping)
{
	if (!tracee->image || tracee->image->process->untraced_reason)
		return;

	const struct code_mapping code = object_cache_resolve(
		tracees->settings->recording->objects, tracee->pid, tracee->image->root, mapping);
	struct image_state *state = state_of(tracee->image);
	bool has_new_probes = false;
	struct error *error = add_mapping(tracees, tracee, time_ns, &code, &has_new_probes);

	if (tracees->gates && code.object && code.object->elf &&
	    object_traits(code.object)->allocators) {
		state->is_late = true;
		state->gate_due_ns = state->gate_due_ns ?: time_ns + LOADING_NS;
	}
	if (!error && has_new_probes)
		error = attachment_refresh(&tracee->attachment);
	settle_new_probes(tracees, tracee, error, has_new_probes);
}

void image_rescan(struct tracees *tracees, struct tracee *tracee)
{
	bool has_new_probes = false;

	if (!tracee->image || tracee->image->process->untraced_reason)
		return;

	struct error *error = scan(tracees, tracee, recording_now_ns(tracees->settings->recording),
				   &has_new_probes);

	settle_new_probes(tracees, tracee, error, has_new_probes);
}

uint64_t image_turnover(const struct image_state *state)
{
	return state->slot ? state->slot->counts->allocated_bytes + state->slot->counts->freed_bytes
			   : 0;
}

void image_expect_stack(const struct tracees *tracees, const struct image *image, uint64_t top)
{
	if (image && state_of(image)->slot)
		stack_extent_expect(tracees->programs, state_of(image)->slot, top);
}

void image_lose_thread(struct tracees *tracees, struct tracee *tracee, pid_t tid)
{
	bool has_lapsed = false;
	struct error *error =
		unless_gone(attachment_replace_host(&tracee->attachment, tid, &has_lapsed));
	struct image *image = tracee->image;

	error_log_debug(image ? untraced_on_error(tracees, image, error) : error);
	if (!image || !has_lapsed)
		return;

	struct image_state *state = state_of(image);

	/* Copies lack only the loader's hook, so a library may have come without a hold. */
	if (state->slot && attachment_has_complete_inheritor(&tracee->attachment))
		state->slot->counts->has_outrun_reader = true;
	else if (state->bytes_at_gap == UNMEASURED)
		state->bytes_at_gap = image_turnover(state);
}
