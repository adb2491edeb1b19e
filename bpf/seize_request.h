/*
 * Under `run`, a thread that forks, execs, exits or loads an allocator waits a moment for the
 * ptrace thread, which seizes it. A signal could stop the process too, but its parent would see
 * that.
 */
#pragma once

#include "bpf/side_calls.h"
#include "bpf/threads.h"

/* After this long, something that we cannot see has the ptrace thread's CPU: another heaptap's
 * probe. */
#define FIRST_WAIT_NS 20000000
/* Enough for the reader to open a library that needs no probes. */
#define LOADER_PATIENCE_NS 2000000
#define LAST_WAIT (1ULL << 32) /* a bit of a ticket */

/*
 * Whether the ptrace thread can run only once this probe has ended, because probes spin on the
 * standby thread's CPU too. The ptrace thread then comes before this thread leaves the kernel.
 */
VERIFIED_ONCE int blocks_ptrace_thread(void)
{
	const volatile struct control *state = the_control();
	const __u32 cpu = bpf_get_smp_processor_id();

	if (!state)
		return false;

	const __u32 ptrace_cpu = state->ptrace_thread_cpu, standby_cpu = state->standby_cpu;

	if (cpu == ptrace_cpu)
		return standby_cpu == NO_CPU || state->cpu_waits[standby_cpu % WAIT_CELLS];
	return cpu == standby_cpu && state->cpu_waits[ptrace_cpu % WAIT_CELLS] >= WAIT_READER;
}

VERIFIED_ONCE int seize_is_over(__u64 ticket, __u64 start_ns)
{
	const volatile struct control *state = the_control();
	const __u64 waited_ns = bpf_ktime_get_ns() - start_ns;

	return !state || state->seize_answers[(ticket >> 16) % SEIZE_CELLS] != (__u16)ticket ||
	       waited_ns > (ticket & LAST_WAIT ? SEIZE_PATIENCE_NS : FIRST_WAIT_NS) ||
	       (waited_ns > SAME_CPU_PATIENCE_NS && blocks_ptrace_thread());
}

WAIT_LOOP(await_seize_briefly, seize_is_over)
WAIT_LOOP(await_seize_longer, await_seize_briefly)
WAIT_LOOP(await_seize_long, await_seize_longer)
WAIT_LOOP(await_seize, await_seize_long)

/* Has the ptrace thread moved. Returns whether it may then come to this CPU, once the probe ends.
 */
VERIFIED_ONCE int move_ptrace_thread(void)
{
	const volatile struct control *state = the_control();
	const __u32 cpu = bpf_get_smp_processor_id();
	__u32 call = NO_CPU;

	if (!state || state->ptrace_thread_cpu == cpu)
		return true;
	if (state->standby_cpu != NO_CPU)
		bpf_ringbuf_output(&standby_calls, &call, sizeof(call), BPF_RB_FORCE_WAKEUP);
	return state->standby_cpu == cpu;
}

/* Whether the current task belongs to the command's tree, and has no need of ptrace itself. */
VERIFIED_ONCE int may_seize(void)
{
	const struct control *state = the_control();
	const __u64 task = bpf_get_current_task();

	if (!state || state->seize_scope == SEIZE_NOTHING)
		return false;

	const struct thread_state *thread = known_thread();
	const __u64 slot = thread ? thread->slot : slot_of_process(false);

	if (slot == NO_SLOT)
		return bpf_map_lookup_elem(&unseized, &task) != NULL;

	const struct image_counts *image = image_at(slot);

	return image && !image->needs_ptrace;
}

static __always_inline void note_unseized(__u64 task)
{
	bpf_map_update_elem(&unseized, &task, &(__u8){ true }, BPF_ANY);
}

/* Returns whether the ptrace thread has answered that it holds the process. */
static __always_inline bool ask_ptrace_thread(void *program_context, enum probe_message_kind kind)
{
	volatile struct control *state = the_control();

	if (!state)
		return false;

	const __u64 start_ns = bpf_ktime_get_ns();
	const __u64 cell = (__u32)bpf_get_current_pid_tgid() % SEIZE_CELLS;
	struct probe_message request = { kind, cell, start_ns >> 10 | SEIZE_ASKED };
	volatile __u16 *answer = &state->seize_answers[cell];
	const bool is_away = state->ptrace_thread_is_away;

	/* A request that is not in its cell only wakes the ptrace thread, which clears is_away. */
	*answer = is_away ? SEIZE_MISSED : request.tag;
	if ((int)bpf_perf_event_output(program_context, &seize_requests, BPF_F_CURRENT_CPU,
				       &request, sizeof(request)) ||
	    is_away)
		return false;
	note_wait(WAIT_SEIZE);
	await_seize(cell << 16 | request.tag, start_ns);
	if (*answer == request.tag && bpf_ktime_get_ns() - start_ns > FIRST_WAIT_NS &&
	    !move_ptrace_thread())
		await_seize(LAST_WAIT | cell << 16 | request.tag, start_ns);
	note_wait(WAIT_NONE);
	if (*answer != request.tag)
		return *answer == SEIZE_HELD;
	if (bpf_ktime_get_ns() - start_ns > SEIZE_PATIENCE_NS) {
		state->ptrace_thread_is_away = true;
		*answer = SEIZE_MISSED;
	}
	return false;
}

/*
 * Returns whether the reader sees the loader's change before the thread runs on. The kernel may set
 * no new probe until every running probe has ended, so a long wait must be a stop instead.
 */
static __always_inline bool hold_loader(void *program_context)
{
	const struct control *state = the_control();
	const __s64 rest_ns = state ? state->hold_budget_ns - LOADER_PATIENCE_NS : 0;

	return (rest_ns > 0 && hold_for_reader(program_context, rest_ns, LOADER_PATIENCE_NS)) ||
	       (may_seize() && ask_ptrace_thread(program_context, MESSAGE_SEIZE_SELF)) ||
	       hold_for_reader(program_context, 0, THIRD_CPU_PATIENCE_NS);
}
