#include "engine/bpf/drain.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/resource.h>

#define RECORDS_PER_TURN 4096
#define RECORDS_PER_RELEASE 128
#define BUSY_RECORD_PAUSE_US 20
#define IDLE_PER_RECONCILING 4
#define CATCH_UP_NICENESS (-20)
/* The reader that is this part of the ring behind may not get another turn before it is full. */
#define BEHIND_DIVISOR 32

void drain_task_events(void *context)
{
	struct bpf_engine *self = context;
	volatile struct control *control = self->programs->control;
	const uint64_t holds = control->holds_asked;

	atomic_thread_fence(memory_order_acquire);
	perf_follower_read(&self->by_perf);
	if (!self->tracees.dying.length)
		control->holds_answered = holds;
}

/* Task events come first, so that a stack's code is known before the stack is unwound. */
static uint64_t begin_reading(struct bpf_engine *self)
{
	const uint64_t end = ring_end(&self->ring);

	if (self->probes) /* or else we have stopped following */
		drain_task_events(self);
	return end;
}

/* Returns true if records are left before `end`. */
static bool read_records(struct bpf_engine *self, uint64_t end)
{
	const uint64_t start = self->ring.position;
	const struct probe_record *record;

	for (unsigned i = 1; i <= RECORDS_PER_TURN && (record = ring_next(&self->ring, end)); i++) {
		record_deliver(&self->reader, record);
		if (i % RECORDS_PER_RELEASE == 0)
			ring_release(&self->ring);
	}
	ring_release(&self->ring);
	/* The thread that is still writing the next record may need our CPU. */
	if (self->ring.position == start && start < end)
		g_usleep(BUSY_RECORD_PAUSE_US);
	return self->ring.position < end;
}

/*
 * A command with many busy threads leaves the reader too small a share of the CPUs, and its stacks
 * are then dropped. A process that was attached to is never made to give way.
 */
static void take_priority_if_behind(struct bpf_engine *self, uint64_t end)
{
	const uint64_t room = self->programs->settings.stack_room_bytes;

	if (!self->settings.command || self->has_priority || !room ||
	    end - self->ring.position < room / BEHIND_DIVISOR)
		return;
	self->has_priority = true;
	if (setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + CATCH_UP_NICENESS))
		error_log_debug(error_errno(errno, "cannot raise the reader's priority"));
}

bool drain_batch(struct bpf_engine *self)
{
	const uint64_t end = begin_reading(self);

	take_priority_if_behind(self, end);
	return read_records(self, end);
}

void drain_all(struct bpf_engine *self)
{
	const uint64_t end = begin_reading(self);

	while (read_records(self, end))
		live_table_maintain(self->blocks);
}

void drain_reconcile(struct bpf_engine *self, struct image *image)
{
	struct slot *slot = state_of(image)->slot;

	if (!slot || slot->counts->lost_records == slot->lost_records)
		return;
	slot->lost_records = slot->counts->lost_records;

	const uint64_t before_ns = recording_now_ns(self->settings.recording);
	g_autoptr(GHashTable) live = live_table_reported_blocks(self->blocks, slot->counts->tag);

	drain_all(self);
	sink_reconcile(image, before_ns, block_set_has, live);
	if (gates_samples(image))
		samples_reconcile(gates_samples(image), before_ns, block_set_has, live);
}

void drain_reconcile_if_bloated(struct bpf_engine *self)
{
	const GPtrArray *images = self->settings.recording->images;
	const uint64_t lost = self->programs->control->losses[PROBE_LOSS_RECORD];
	const uint64_t visited_blocks =
		self->programs->sizes.buckets * BUCKET_WAYS + self->programs->control->tier_blocks;
	const uint64_t now_ns = clock_now_ns();

	if (lost - self->lost_records < visited_blocks || now_ns < self->next_reconciling_ns)
		return;
	self->lost_records = lost;
	for (guint i = 0; i < images->len; i++)
		drain_reconcile(self, images->pdata[i]);
	self->next_reconciling_ns = now_ns + (clock_now_ns() - now_ns) * IDLE_PER_RECONCILING;
}

void drain_judge_allocator(struct bpf_engine *self, struct image *image)
{
	const struct image_state *state = state_of(image);

	if (!state->allocators && !state->is_loading)
		recording_mark_untraced(self->settings.recording, image->process,
					NO_KNOWN_ALLOCATOR);
}

void drain_before_exit(struct image *image, void *context)
{
	struct bpf_engine *self = context;

	drain_all(self);
	drain_reconcile(self, image);
	read_image_counts(image);
	self->settings.before_exit(image, self->settings.context);
}

/* True if the image counted nothing, and may have allocated before its probes worked. */
static bool may_have_been_missed(const struct bpf_engine *self, const struct image *image)
{
	const struct image_state *state = state_of(image);
	const uint64_t start_ns = self->reader.start_ns + image->process->start_ns;

	return !image_turnover(state) &&
	       (state->is_late || self->programs->control->slotless_ns > start_ns);
}

/* A process that is killed in its exec never stops for ptrace, and has loaded no library. */
static bool was_killed_in_exec(const struct bpf_engine *self, const struct image *image)
{
	const struct image_state *state = state_of(image);
	const enum ending ending = image->process->ending;

	return self->settings.command && state->slot && !state->slot->counts->is_counting &&
	       ending != ENDING_EXITED && ending != ENDING_EXEC && !state->allocators &&
	       (state->loader.object || state->code_mappings < 2);
}

static void close_image(struct bpf_engine *self, struct image *image)
{
	struct image_state *state = state_of(image);
	struct process *process = image->process;

	drain_reconcile(self, image);
	if (was_killed_in_exec(self, image)) {
		state->is_loading = true;
		state->is_late = state->has_gap = false;
	}
	if (may_have_been_missed(self, image))
		recording_mark_untraced(self->settings.recording, process, ENDED_TOO_SOON);
	drain_judge_allocator(self, image);
	g_array_set_size(image->living_threads, 0);
	if (state->slot)
		state->slot->living_cost_ns = 0;
	read_image_counts(image);

	const struct image_doubts doubts = read_image_doubts(image);

	sink_count_loss(image->profile, LOSS_JOINED_LATE, doubts.joined_late);
	sink_count_loss(image->profile, LOSS_NOT_FOLLOWED, doubts.not_followed);
	self->settings.after_exit(image, self->settings.context);
	gates_forget(self->tracees.gates, self->probes, image);
	recording_end_image(self->settings.recording, image);
	if (state->slot)
		slots_release(self->slots, state->slot, process->ending == ENDING_EXEC);
	image_state_free(state);
}

void drain_close_ended_images(struct bpf_engine *self)
{
	GPtrArray *ended = self->tracees.ended;

	while (ended->len) {
		const guint count = ended->len; /* drain_all() may end more */

		drain_all(self);
		for (guint i = 0; i < count; i++)
			close_image(self, ended->pdata[i]);
		g_ptr_array_remove_range(ended, 0, count);
	}
}
