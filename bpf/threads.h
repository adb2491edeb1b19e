/* Which image the current thread belongs to. */
#pragma once

#include "bpf/maps.h"

#define NO_SLOT (~0ULL)

struct context {
	struct thread_state *thread;
	struct image_counts *image;
};

static __always_inline struct thread_state *known_thread(void)
{
	const __u64 task = bpf_get_current_task();

	return bpf_map_lookup_elem(&threads, &task);
}

/* The current pid over the current tid, if the task lives in exactly that namespace; else 0. */
VERIFIED_ONCE __u64 ids_in_namespace(__u32 index)
{
	const struct control *state = the_control();
	struct bpf_pidns_info ids;

	if (!state)
		return 0;

	const struct pid_namespace_id *space = &state->namespaces[index % MAX_NAMESPACES];

	if (!space->inode)
		return bpf_get_current_pid_tgid();
	if ((int)bpf_get_ns_current_pid_tgid(space->device, space->inode, &ids, sizeof(ids)))
		return 0;
	return (__u64)ids.tgid << 32 | ids.pid;
}

/* False if user space has not listed the namespace of the current process. */
static __always_inline bool find_process_key(struct process_key *key)
{
	const struct control *state = the_control();

	for (__u32 i = 0; i < MAX_NAMESPACES && state && i < state->namespace_count; i++) {
		*key = (struct process_key){ i, ids_in_namespace(i) >> 32 };
		if (key->pid)
			return true;
	}
	return false;
}

static __always_inline bool is_leader(void)
{
	const __u64 ids = bpf_get_current_pid_tgid();

	return ids >> 32 == (__u32)ids;
}

/* A dead process's entry stays a while, so the next process with that pid may find it. */
static __always_inline __u64 bound_slot(const struct process_key *key)
{
	const struct slot_ref *bound = bpf_map_lookup_elem(&processes, key);

	if (!bound)
		return NO_SLOT;

	const struct slot_ref ref = *bound;
	const struct image_counts *image = image_at(ref.slot);

	if (image && image->tag == ref.tag && !(image->has_lost_leader && is_leader()))
		return ref.slot;
	bpf_map_delete_elem(&processes, key);
	return NO_SLOT;
}

/*
 * A fork's first calls come before user space can say that it runs Python. If it is the fork of
 * another process, no thread's state is found at these addresses.
 */
static __always_inline void assume_python_of_forker(struct image_counts *image)
{
	const struct control *state = the_control();
	const struct image_counts *forker =
		state && state->python_forker ? image_at(state->python_forker - 1) : NULL;

	if (forker)
		image->python = forker->python;
}

/* The current process's slot, or NO_SLOT. A process that has none may claim a spare slot. */
VERIFIED_ONCE __u64 slot_of_process(int may_claim)
{
	struct process_key key;
	__u32 spare;

	if (!find_process_key(&key))
		return NO_SLOT;

	const __u64 slot = bound_slot(&key);

	if (slot != NO_SLOT || !may_claim || (int)bpf_map_pop_elem(&spare_slots, &spare))
		return slot;

	struct image_counts *image = image_at(spare);

	if (!image)
		return NO_SLOT;

	const struct slot_ref claim = { spare, image->tag };

	image->process = key;
	assume_python_of_forker(image);
	if (!(int)bpf_map_update_elem(&processes, &key, &claim, BPF_NOEXIST)) {
		image->use = SLOT_CLAIMED;
		return spare;
	}
	/* Another thread of the process came first. */
	bpf_map_push_elem(&spare_slots, &spare, 0);
	return bound_slot(&key);
}

VERIFIED_ONCE int set_leader_lost(int is_lost)
{
	struct process_key key;

	if (!find_process_key(&key))
		return 0;

	const struct slot_ref *bound = bpf_map_lookup_elem(&processes, &key);
	struct image_counts *image = bound ? image_at(bound->slot) : NULL;

	if (image && image->tag == bound->tag)
		image->has_lost_leader = is_lost;
	return 0;
}

/* Returns whether the process was in the table. */
VERIFIED_ONCE int forget_process(void)
{
	struct process_key key;

	if (!find_process_key(&key))
		return false;
	for (int tries = 0; tries < 2; tries++)
		if (!(int)bpf_map_delete_elem(&processes, &key))
			return true;
	return false;
}

/* This fails if the buffer is full, or the CPU came online after it was made. */
static __always_inline void send_message(void *program_context, struct probe_message message,
					 bool matters)
{
	struct control *state = the_control();

	if ((int)bpf_perf_event_output(program_context, &task_events, BPF_F_CURRENT_CPU, &message,
				       sizeof(message)) &&
	    matters && state)
		atomic_add(&state->unsent_messages, 1);
}

/* The task is the current thread or its vfork child, and counts under the thread's id. */
VERIFIED_ONCE int bind_task(__u64 task, __u64 slot)
{
	const struct image_counts *image = slot == NO_SLOT ? NULL : image_at(slot);

	if (!image) {
		struct control *state = the_control();

		if (state)
			state->slotless_ns = bpf_ktime_get_ns();
		count_loss(PROBE_LOSS_UNBOUND_CALL);
		return false;
	}
	for (int tries = 0; tries < 2; tries++) {
		bpf_map_update_elem(&threads, &task, (void *)&constants.blank_thread, BPF_ANY);

		struct thread_state *thread = bpf_map_lookup_elem(&threads, &task);

		if (thread) {
			thread->bound_ns = bpf_ktime_get_ns();
			thread->slot = slot;
			thread->tag = image->tag;
			thread->tid = ids_in_namespace(image->process.namespace_index);
			return true;
		}
	}
	count_loss(PROBE_LOSS_THREAD_UNTRACKED);
	return false;
}

static __always_inline bool find_context(struct context *context)
{
	context->thread = known_thread();
	if (!context->thread)
		return false;
	context->image = image_at(context->thread->slot);
	return context->image && context->image->tag == context->thread->tag;
}

/* For entry probes, which run only in memory that we trace: an unknown task is a new thread. */
static __always_inline bool find_or_make_context(struct cpu_state *cpu, struct context *context)
{
	if (find_context(context))
		return true;
	if (!bind_task(bpf_get_current_task(), slot_of_process(true)) || !find_context(context))
		return false;
	/* Every thread sends the claim, or its records could precede another thread's message. */
	if (context->image->use != SLOT_OF_IMAGE)
		send_message(cpu,
			     (struct probe_message){ MESSAGE_CLAIM, context->thread->slot,
						     context->thread->tag },
			     true);
	return true;
}
