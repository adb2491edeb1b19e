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

/* The slot that the loader has given to the current process, or NO_SLOT. */
VERIFIED_ONCE __u64 slot_of_process(void)
{
	const struct control *state = the_control();

	for (__u32 i = 0; i < MAX_NAMESPACES && state && i < state->namespace_count; i++) {
		const __u64 ids = ids_in_namespace(i);

		if (ids) {
			const struct process_key key = { i, ids >> 32 };
			const __u32 *slot = bpf_map_lookup_elem(&processes, &key);

			return slot ? *slot : NO_SLOT;
		}
	}
	return NO_SLOT;
}

/* The task counts under the id of the current thread, which is itself or has just vforked it. */
VERIFIED_ONCE int bind_task(__u64 task, __u64 slot)
{
	const struct image_counts *image = slot == NO_SLOT ? NULL : image_at(slot);

	if (!image || image->has_execed) {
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
			thread->tid = ids_in_namespace(image->namespace_index);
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

/* For entry probes, which run only in memory that we trace: a stranger is a new thread. */
static __always_inline bool find_or_make_context(struct context *context)
{
	return find_context(context) ||
	       (bind_task(bpf_get_current_task(), slot_of_process()) && find_context(context));
}
