/* What the trace loop asks of the BPF engine. */
#include <sys/epoll.h>

#include "engine/bpf/drain.h"

#define HOLD_SHARE_DIVISOR 10

static struct bpf_engine *from(const struct engine *engine)
{
	return (struct bpf_engine *)engine;
}

/* A waiting thread may keep us from its CPU, so on a busy machine holds could add up. */
static void refill_hold_budget(struct bpf_engine *self)
{
	volatile __s64 *budget_ns = &self->programs->control->hold_budget_ns;
	const uint64_t now_ns = recording_now_ns(self->settings.recording);
	const __s64 earned_ns = (__s64)((now_ns - self->refilled_ns) / HOLD_SHARE_DIVISOR);

	self->refilled_ns = now_ns;
	if (self->settings.command)
		__atomic_fetch_add(budget_ns, MIN(earned_ns, HOLD_BUDGET_NS - *budget_ns),
				   __ATOMIC_RELAXED);
}

/* A program's loader must be done, and one that ends at once is not worth a pause. */
static void inject_new_programs(struct bpf_engine *self, uint64_t now_ns)
{
	const GPtrArray *images = self->settings.recording->images;

	for (guint i = 0; self->tracees.gates && i < images->len; i++) {
		const struct image *image = images->pdata[i];

		if (!state_of(image)->gate_due_ns || now_ns < state_of(image)->gate_due_ns)
			continue;

		struct tracee *tracee = tracees_find(&self->tracees, image->process->pid);

		if (tracee && tracee->image == image)
			image_inject_late(&self->tracees, tracee);
	}
}

static bool advance(struct engine *engine)
{
	struct bpf_engine *self = from(engine);
	struct epoll_event ready[3];

	epoll_wait(engine->fd, ready, G_N_ELEMENTS(ready), 0);

	bool has_more = self->by_ptrace.tracer && ptrace_follower_serve(&self->by_ptrace);
	g_autoptr(GArray) dead = tracees_deaths(&self->tracees);
	const uint64_t now_ns = recording_now_ns(self->settings.recording);

	if (drain_batch(self))
		has_more = true;
	else
		gates_maintain(self->tracees.gates, now_ns);
	has_more |= self->tracees.dying.length > 0;
	tracees_remove_dead(&self->tracees, dead);
	drain_reconcile_if_bloated(self);
	drain_close_ended_images(self);
	inject_new_programs(self, now_ns);
	search_order_maintain(&self->search_order, &self->tracees);
	live_table_maintain(self->blocks);
	refill_hold_budget(self);
	self->programs->control->reader_asleep = !has_more;
	return has_more;
}

static bool is_done(const struct engine *engine)
{
	const struct bpf_engine *self = from(engine);

	return !g_hash_table_size(self->tracees.by_pid) &&
	       (!self->settings.command || self->settings.command->has_ended);
}

static void read_counts(struct engine *engine, struct image *image)
{
	(void)engine;
	read_image_counts(image);
}

/* The first drain may announce processes that are gone already. */
static void read_up_to_deaths(struct bpf_engine *self)
{
	drain_all(self);

	g_autoptr(GArray) dead = tracees_deaths(&self->tracees);

	drain_all(self);
	tracees_remove_dead(&self->tracees, dead);
	drain_close_ended_images(self);
}

static void synchronize(struct engine *engine)
{
	struct bpf_engine *self = from(engine);
	struct recording *recording = self->settings.recording;
	struct profile *profile = recording->profile;

	read_up_to_deaths(self);
	for (guint i = 0; i < recording->images->len; i++) {
		drain_reconcile(self, recording->images->pdata[i]);
		/* A loader, which is mapped after the program, may yet bring an allocator. */
		if (!state_at(self, i)->loader.object && state_at(self, i)->code_mappings > 1)
			drain_judge_allocator(self, recording->images->pdata[i]);
	}
	drain_close_ended_images(self);
	read_living_threads(self->programs, self->slots, recording);
	for (guint i = 0; i < recording->images->len; i++)
		read_image_counts(recording->images->pdata[i]);
	read_losses(self->programs, recording, self->by_perf.may_have_missed);
	profile->kernel_map_bytes = self->programs->sizes.fixed_bytes +
				    live_table_peak_bytes(self->blocks) +
				    slots_added_bytes(self->slots);
}

static struct overhead_reading overhead(struct engine *engine, double limit)
{
	struct bpf_engine *self = from(engine);

	return overhead_meter_read(&self->meter, self->programs, self->slots, limit);
}

/* Only `run` sees a loader finish. */
static bool may_be_loading(const struct bpf_engine *self, const struct image *image)
{
	return !self->settings.command && image->process->origin == ORIGIN_EXEC &&
	       recording_now_ns(self->settings.recording) < image->process->start_ns + LOADING_NS;
}

/* Like read_up_to_deaths(), but leaves the ring unread, and so the ended images open. */
static void note_deaths(struct bpf_engine *self)
{
	drain_task_events(self);

	g_autoptr(GArray) dead = tracees_deaths(&self->tracees);

	drain_task_events(self);
	tracees_remove_dead(&self->tracees, dead);
}

static void stop(struct engine *engine)
{
	struct bpf_engine *self = from(engine);
	const GPtrArray *images = self->settings.recording->images;
	volatile __u64 *unbound_calls = &self->programs->control->losses[PROBE_LOSS_UNBOUND_CALL];

	/* A full ring takes long to read, and a target that runs on must not pay for that. */
	if (self->settings.command)
		read_up_to_deaths(self);
	else
		note_deaths(self);
	slots_set_counting(self->slots, false);

	const __u64 unbound_in_trace = *unbound_calls;

	for (guint i = 0; i < images->len; i++)
		if (!may_be_loading(self, images->pdata[i]) &&
		    !g_ptr_array_find(self->tracees.ended, images->pdata[i], NULL))
			drain_judge_allocator(self, images->pdata[i]);
	self->programs->control->holds_answered = UINT64_MAX;
	self->programs->control->hold_budget_ns = 0;
	ptrace_follower_release(&self->by_ptrace);
	tracees_release(&self->tracees);
	/* This also waits for the programs that are still running. */
	g_clear_pointer(&self->probes, probes_free);
	gates_release(self->tracees.gates);
	*unbound_calls = unbound_in_trace;
	drain_all(self);
}

static void catch_up(struct engine *engine)
{
	drain_all(from(engine));
}

static void remove_probes(struct engine *engine, struct object *object)
{
	struct bpf_engine *self = from(engine);

	for (guint i = 0; i < self->settings.recording->images->len; i++) {
		GArray *probed = state_at(self, i)->probed;

		for (guint j = probed->len; j--;)
			if (g_array_index(probed, struct code_mapping, j).object == object)
				g_array_remove_index(probed, j);
	}
	probes_remove(self->probes, object);
}

static void free_engine(struct engine *engine)
{
	struct bpf_engine *self = from(engine);

	ptrace_follower_release(&self->by_ptrace);
	tracees_clear(&self->tracees);
	for (guint i = 0; i < self->settings.recording->images->len; i++)
		image_state_free(state_at(self, i));
	probes_free(self->probes);
	gates_free(self->tracees.gates);
	job_wait(&self->calibration_closing);
	tracefs_close(self->tracefs);
	perf_follower_clear(&self->by_perf);
	ring_unmap(&self->ring);
	slots_free(self->slots);
	live_table_free(self->blocks);
	programs_free(self->programs);
	overhead_meter_clear(&self->meter);
	close_fd(&engine->fd);
	g_free(self);
}

const struct engine_operations bpf_engine_operations = {
	advance,  is_done,	 read_counts, synchronize, overhead,
	catch_up, remove_probes, stop,	      free_engine,
};
