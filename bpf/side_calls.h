/* What is probed beside the allocator: mmap and the like, lock waits, marks, and the loader. */
#pragma once

#include "bpf/frames.h"
#include "bpf/records.h"

#define HEAPTAP_DISABLE
#include "user/include/heaptap.h"

static __always_inline bool is_allocator_at_work(const struct thread_state *thread,
						 const struct call_frame *frame, __u8 action)
{
	if (thread->call.shape.action == CALL_NEW)
		return is_within(&thread->new_call.frame, frame, ALLOCATOR_DEPTH_BYTES);
	if (thread->call.shape.action != CALL_FREE)
		return is_within(&thread->call.frame, frame, ALLOCATOR_DEPTH_BYTES);
	return action != CALL_MMAP && action != CALL_MREMAP &&
	       is_within(&thread->call.frame, frame, FREE_DEPTH_BYTES);
}

static __always_inline void enter_side_call(struct thread_state *thread,
					    const struct cpu_state *cpu,
					    const struct call_frame *frame, __u8 action)
{
	if (is_within(&thread->side_call.frame, frame, FREE_DEPTH_BYTES))
		return;

	const bool by_allocator = is_allocator_at_work(thread, frame, action);
	const __u64 arguments[] = { CPU_ARGUMENTS(cpu) };

	if (action == CALL_LOCK_WAIT && !by_allocator)
		return;
	thread->side_call.frame = *frame;
	thread->side_call.action = action;
	thread->side_call.by_allocator = by_allocator;
	__builtin_memcpy(thread->side_call.arguments, arguments,
			 sizeof(thread->side_call.arguments));
	thread->side_call.entry_ns = bpf_ktime_get_ns();
	if (!by_allocator)
		save_caller(&thread->caller, cpu, frame);
}

VERIFIED_ONCE int leave_side_call(__u64 result)
{
	struct context context;

	if (!find_context(&context))
		return 0;

	struct thread_state *thread = context.thread;
	const bool is_wait = thread->side_call.action == CALL_LOCK_WAIT;
	const __u64 labels = label(is_wait ? RECORD_LOCK_WAIT : RECORD_MAP_CALL,
				   thread->side_call.by_allocator ? RECORD_BY_ALLOCATOR : 0, 0);
	const __u64 size = is_wait ? thread->call.size : thread->side_call.entry_ns;

	thread->side_call.frame.sp = 0;
	if (is_wait)
		result = bpf_ktime_get_ns() - thread->side_call.entry_ns;
	if ((is_wait || !thread->side_call.by_allocator) &&
	    send_with_stack(&context, labels, result, size))
		return 0;
	if (send_stack_part(labels, result, size, 0, false) != COPY_SENT)
		count_loss(PROBE_LOSS_CALL);
	return 0;
}

static __always_inline void send_mark(struct thread_state *thread, __u32 mark, __u64 argument)
{
	if (mark == HEAPTAP_MARK_END && !thread->region_depth)
		return; /* the region began before the trace did */
	thread->region_depth += mark == HEAPTAP_MARK_BEGIN;

	struct thread_record *record = reserve_thread_record(thread, RECORD_MARK, mark);

	if (!record) {
		count_loss(PROBE_LOSS_MARK);
	} else if (mark == HEAPTAP_MARK_MALLINFO &&
		   (int)bpf_probe_read_user(record->text, sizeof(struct heaptap_mallinfo),
					    (void *)argument)) {
		bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
	} else {
		if (mark == HEAPTAP_MARK_BEGIN)
			bpf_probe_read_user_str(record->text, sizeof(record->text),
						(void *)argument);
		bpf_ringbuf_submit(record, wake_flag());
	}
	if (mark == HEAPTAP_MARK_MALLINFO)
		return;
	thread->region_depth -= mark == HEAPTAP_MARK_END;
	thread->counts.high_water_bytes =
		thread->counts.allocated_bytes - thread->counts.freed_bytes;
}

/* Old kernels have no long loops, but short ones can be nested at no cost to the verifier. */
#define WAIT_LOOP(name, step)                                                             \
	VERIFIED_ONCE int name(__u64 ticket, __u64 deadline_ns)                           \
	{                                                                                 \
		_Pragma("nounroll") for (int i = 0; i < 64;                               \
					 i++) if (step(ticket, deadline_ns)) return true; \
		return false;                                                             \
	}

/* Enough for a kernel that preempts probes to run the ptrace thread on the probe's own CPU. */
#define SAME_CPU_PATIENCE_NS 200000
/* Enough for the reader to answer from a third CPU, if there is one. */
#define THIRD_CPU_PATIENCE_NS 20000000

/* The kernel may not preempt a probe, so the ptrace thread must be moved off the probe's CPU. */
VERIFIED_ONCE int note_wait(__u32 wait)
{
	volatile struct control *state = the_control();
	__u32 cpu = bpf_get_smp_processor_id();

	if (!state)
		return 0;
	state->cpu_waits[cpu % WAIT_CELLS] = wait;
	if (wait != WAIT_NONE && cpu == state->ptrace_thread_cpu && state->standby_cpu != NO_CPU)
		bpf_ringbuf_output(&standby_calls, &cpu, sizeof(cpu), BPF_RB_FORCE_WAKEUP);
	return 0;
}

/* Whether this hold and another have taken both CPUs that the ptrace thread could run on. */
VERIFIED_ONCE int hold_is_in_the_way(void)
{
	const volatile struct control *state = the_control();
	const __u32 cpu = bpf_get_smp_processor_id();

	if (!state || cpu != state->ptrace_thread_cpu ||
	    state->cpu_waits[cpu % WAIT_CELLS] != WAIT_READER)
		return false;

	const __u32 standby_cpu = state->standby_cpu;

	return standby_cpu == NO_CPU || state->cpu_waits[standby_cpu % WAIT_CELLS] >= WAIT_READER;
}

VERIFIED_ONCE int hold_is_over(__u64 ticket, __u64 deadline_ns)
{
	const volatile struct control *state = the_control();

	return !state || state->holds_answered >= ticket || bpf_ktime_get_ns() > deadline_ns;
}

WAIT_LOOP(wait_briefly, hold_is_over)
WAIT_LOOP(wait_longer, wait_briefly)
WAIT_LOOP(wait_long, wait_longer)
WAIT_LOOP(wait_longest, wait_long)

/*
 * Waits, within a budget, until user space has taken a turn: to open the libraries that are mapped
 * now, say, since a deleted library cannot be opened once it is unloaded. A signal or a breakpoint
 * could stop the thread too, but would outlive a killed heaptap. Returns whether the turn came.
 * A hold that keeps heaptap from running ends after `patience_ns`.
 */
static __always_inline bool hold_for_reader(void *program_context, __s64 reserve_ns,
					    __u64 patience_ns)
{
	struct control *state = the_control();

	if (!state || state->hold_budget_ns <= reserve_ns)
		return false;
	atomic_add(&state->holds_asked, 1);

	const __u64 ticket = *(volatile __u64 *)&state->holds_asked;
	const __u64 start_ns = bpf_ktime_get_ns();
	struct probe_message message = { MESSAGE_HOLD, bpf_get_smp_processor_id(), 0 };

	wake_reader();
	note_wait(WAIT_READER);
	bpf_perf_event_output(program_context, &seize_requests, BPF_F_CURRENT_CPU, &message,
			      sizeof(message));
	wait_longest(ticket, start_ns + patience_ns);
	if (!hold_is_in_the_way())
		wait_longest(ticket, start_ns + state->hold_budget_ns - reserve_ns);
	note_wait(WAIT_NONE);
	atomic_add(&state->hold_budget_ns, start_ns - bpf_ktime_get_ns());
	return *(volatile __u64 *)&state->holds_answered >= ticket;
}
