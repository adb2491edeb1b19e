/*
 * Under `run`, a thread that forks, execs or exits waits a moment for the catcher, which takes hold
 * of the process with ptrace. A signal could stop it too, but its parent would see that.
 */
#pragma once

#include "bpf/side_calls.h"
#include "bpf/threads.h"

/* Where a probe cannot be preempted, a catcher on the same CPU runs only once the probe is over. */
#define SAME_CPU_PATIENCE_NS 200000

VERIFIED_ONCE int catch_is_over(__u64 ticket, __u64 deadline_ns)
{
	const volatile struct control *state = the_control();

	return !state || state->catches[(ticket >> 16) % CATCH_CELLS] != (__u16)ticket ||
	       bpf_ktime_get_ns() > deadline_ns;
}

WAIT_LOOP(await_catch_briefly, catch_is_over)
WAIT_LOOP(await_catch_longer, await_catch_briefly)
WAIT_LOOP(await_catch_long, await_catch_longer)
WAIT_LOOP(await_catch, await_catch_long)

/* Whether the current task belongs to the command's tree, and has no need of ptrace itself. */
VERIFIED_ONCE int may_catch(void)
{
	const struct control *state = the_control();
	const __u64 task = bpf_get_current_task();

	if (!state || state->catching == CATCH_NOTHING)
		return false;

	const struct thread_state *thread = known_thread();
	const __u64 slot = thread ? thread->slot : slot_of_process(false);

	if (slot == NO_SLOT)
		return bpf_map_lookup_elem(&uncaught, &task) != NULL;

	const struct image_counts *image = image_at(slot);

	return image && !image->needs_ptrace;
}

static __always_inline void note_uncaught(__u64 task)
{
	bpf_map_update_elem(&uncaught, &task, &(__u8){ true }, BPF_ANY);
}

/* Returns whether the catcher has answered that it holds the process. */
static __always_inline bool ask_catcher(void *program_context, enum probe_notice_kind kind)
{
	volatile struct control *state = the_control();

	if (!state)
		return false;

	const __u64 start_ns = bpf_ktime_get_ns();
	const __u64 cell = (__u32)bpf_get_current_pid_tgid() % CATCH_CELLS;
	struct probe_notice request = { kind, cell, start_ns >> 10 | CATCH_ASKED };
	const bool is_in_the_way = bpf_get_smp_processor_id() == state->catcher_cpu;
	volatile __u16 *answer = &state->catches[cell];
	const bool is_away = state->catcher_is_away;

	/* A request that is not in its cell only wakes the catcher, which then says it is back. */
	*answer = is_away ? CATCH_MISSED : request.tag;
	if ((int)bpf_perf_event_output(program_context, &catch_requests, BPF_F_CURRENT_CPU,
				       &request, sizeof(request)) ||
	    is_away)
		return false;
	await_catch(cell << 16 | request.tag,
		    start_ns + (is_in_the_way ? SAME_CPU_PATIENCE_NS : CATCH_PATIENCE_NS));
	if (*answer != request.tag)
		return *answer == CATCH_HELD;
	/* If this thread is in the way, the catcher preempts it before it leaves the kernel. */
	if (!is_in_the_way) {
		state->catcher_is_away = true;
		*answer = CATCH_MISSED;
	}
	return false;
}
