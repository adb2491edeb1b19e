#include "engine/bpf/read_maps.h"

#include "engine/bpf/inject/gates.h"
#include "memory/allocators/in_use.h"
#include "profile/notices.h"
#include "target/process.h"

static const enum loss loss_of[PROBE_LOSS_COUNT] = {
	[PROBE_LOSS_TABLE_FULL] = LOSS_TABLE_FULL,
	[PROBE_LOSS_THREAD_UNTRACKED] = LOSS_THREAD_UNTRACKED,
	[PROBE_LOSS_FREE_UNSEEN] = LOSS_FREE_UNSEEN,
	[PROBE_LOSS_RESULT_UNREAD] = LOSS_RESULT_UNREAD,
	[PROBE_LOSS_UNBOUND_CALL] = LOSS_JOINED_LATE,
	[PROBE_LOSS_STACK] = LOSS_STACK_DROPPED,
	[PROBE_LOSS_RECORD] = LOSS_RECORD_DROPPED,
	[PROBE_LOSS_MARK] = LOSS_MARK_DROPPED,
	[PROBE_LOSS_CALL] = LOSS_CALL_DROPPED,
	[PROBE_LOSS_THREAD_RECORD] = LOSS_THREAD_DROPPED,
};

void read_image_counts(struct image *image)
{
	const struct image_state *state = state_of(image);
	struct process *process = image->process;

	if (process->untraced_reason)
		return;

	const volatile struct image_counts *counts = state->slot->counts;

	if (counts->lost_records != state->slot->lost_records)
		sink_lost_events(image);
	slot_read_counts(state->slot, process);
	if (gates_samples(image))
		samples_set_totals(gates_samples(image));
	process->allocator = allocator_among_called(counts->allocators) ?: state->allocator;
	process->overhead_ns = counts->ended_threads_cost_ns + state->slot->living_cost_ns;
	image->sees_waits = state->lockers & 1U << process->allocator;
	/* A single signal may have ended the process without running a handler. */
	if (counts->hidden_caller_signals > 1)
		notice_add(image->profile, NOTICE_OWN_STACKS_CUT, process->name, 0);
}

/* Probes also lapse while a process exits, but no calls follow an exit. */
static bool ran_without_probes(const struct image *image)
{
	const struct image_state *state = state_of(image);
	const struct process *process = image->process;

	return state->bytes_at_gap != UNMEASURED &&
	       (state->bytes_at_gap != image_turnover(state) ||
		(process->ending == ENDING_RUNNING &&
		 thread_has_memory(process_live_thread(process->pid))));
}

struct image_doubts read_image_doubts(const struct image *image)
{
	const struct image_state *state = state_of(image);

	if (image->process->untraced_reason)
		return (struct image_doubts){ 0 };
	return (struct image_doubts){ state->is_late, state->has_gap || ran_without_probes(image) };
}

void read_losses(const struct programs *programs, struct recording *recording, bool may_have_missed)
{
	uint64_t counts[LOSS_COUNT] = { 0 };

	for (size_t i = 0; i < PROBE_LOSS_COUNT; i++)
		counts[loss_of[i]] = programs->control->losses[i];

	/* The probes count unbound calls, and do not know how many processes made them. */
	const bool some_joined_late = counts[LOSS_JOINED_LATE];

	counts[LOSS_JOINED_LATE] = 0;
	counts[LOSS_NOT_FOLLOWED] = may_have_missed;
	for (guint i = 0; i < recording->images->len; i++) {
		const struct image_doubts doubts = read_image_doubts(recording->images->pdata[i]);

		counts[LOSS_JOINED_LATE] += doubts.joined_late;
		counts[LOSS_NOT_FOLLOWED] += doubts.not_followed;
	}
	sink_set_recounted_losses(recording, counts, some_joined_late);
}

static void add_living_thread(__u64 task, const void *value, void *slots)
{
	const struct thread_state *thread = value;
	struct slot *slot = slots_at(slots, thread->slot);

	(void)task;
	if (!slot || slot->counts->tag != thread->tag)
		return;
	slot->living_cost_ns += thread->cost_ns;
	sink_thread(slot->image, thread->tid, thread->name, &thread->counts, false);
}

void read_living_threads(const struct programs *programs, const struct slots *slots,
			 const struct recording *recording)
{
	for (guint i = 0; i < recording->images->len; i++) {
		const struct image *image = recording->images->pdata[i];
		struct slot *slot = state_of(image)->slot;

		g_array_set_size(image->living_threads, 0);
		if (slot)
			slot->living_cost_ns = 0;
	}
	map_each(programs->threads, sizeof(struct thread_state), add_living_thread, (void *)slots);
}
