/* The programs: one for every probed instruction, one for return probes, and those for tasks. */
#include <linux/sched.h>

#include "bpf/gate_samples.h"
#include "bpf/heap_calls.h"
#include "bpf/seize_request.h"
#include "bpf/side_calls.h"
#include "bpf/signals.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

/* A program's result tells the kernel whether to record the event for perf as well. */
#define HANDLED 0

/*
 * From Linux 6.13 a program gets one stack for each CPU, which another thread corrupts if it
 * preempts the first. A program that may make a tail call keeps the thread's own stack.
 */
static __always_inline void keep_own_stack(struct cpu_state *cpu)
{
	if (settings.may_tail_call && cpu->pc == 1)
		bpf_tail_call(cpu, &no_programs, 0);
}

static __always_inline void leave(const struct context *context, const struct cpu_state *cpu,
				  __u64 entry_sp, __u64 result)
{
	if (context->thread->side_call.frame.sp == entry_sp)
		leave_side_call(result);
	else
		leave_allocator(context, cpu, entry_sp, result);
}

static __always_inline void enter(const struct context *context, const struct cpu_state *cpu,
				  const struct call_shape *shape)
{
	const struct call_frame frame = current_frame(cpu);

	if (shape->action >= CALL_MMAP)
		enter_side_call(context->thread, cpu, &frame, shape->action);
	else if (is_inside_call(context->thread, &frame))
		pass_over_inner_call(context->thread, &frame);
	else if (shape->action == CALL_NEW)
		enter_new(context, cpu, &frame, shape);
	else if (!is_own_call_in_new(context->thread, &frame, shape))
		enter_allocator(context, cpu, &frame, shape);
}

SEC("uprobe")
int on_site(struct cpu_state *cpu)
{
	keep_own_stack(cpu);

	const struct site_slot *site = array_at(&sites, cpu->pc % SITE_SLOTS);
	struct context context;

	if (site && site->shape.action == CALL_EXIT) {
		if (may_seize())
			ask_ptrace_thread(cpu, MESSAGE_SEIZE_EXIT);
		return HANDLED;
	}
	if (!site || !find_or_make_context(cpu, &context) || !context.image->is_counting)
		return HANDLED;
	context.thread->cost_ns += site->cost_ns + context.image->search_cost_ns;
	if (settings.probes_gate) {
		take_gate_event(&context, cpu);
		return HANDLED;
	}
	switch (site->shape.action) {
	case CALL_RET:
		/* A function may also end in a jump to memset, which returns its first argument. */
		leave(&context, cpu, cpu->sp,
		      site->shape.pointer_arg ? argument(cpu, 1) : CPU_RESULT(cpu));
		break;
	case CALL_MARK:
		/* A lost mark spoils a whole region, so it is worth waiting for room. */
		if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > settings.crowded_bytes)
			hold_for_reader(cpu, 0, THIRD_CPU_PATIENCE_NS);
		send_mark(context.thread, argument(cpu, 1), argument(cpu, 2));
		break;
	case CALL_LOADER_CHANGE:
		if (context.image->loader_holds == HOLD_ALWAYS)
			context.image->has_outrun_reader = !hold_loader(cpu);
		else if (context.image->loader_holds == HOLD_AFTER_NEXT)
			context.image->loader_holds = HOLD_ALWAYS;
		break;
	default:
		enter(&context, cpu, &site->shape);
	}
	return HANDLED;
}

/* The kernel runs this in any process where somebody has a return probe on one of our sites. */
SEC("uretprobe")
int on_return(struct cpu_state *cpu)
{
	struct context context;

	keep_own_stack(cpu);
	if (find_context(&context) && context.image->is_counting)
		leave(&context, cpu, cpu->sp - CALL_FRAME_BYTES, CPU_RESULT(cpu));
	return HANDLED;
}

static __always_inline void add_ended_thread_cost(const struct context *context)
{
	const struct thread_state *thread = context->thread;
	struct control *state = the_control();

	atomic_add(&context->image->ended_threads_cost_ns, thread->cost_ns);
	if (state) {
		atomic_add(&state->ended_threads_cost_ns, thread->cost_ns);
		atomic_add(&state->ended_threads_life_ns, bpf_ktime_get_ns() - thread->bound_ns);
	}
}

static __always_inline void end_thread(void)
{
	const __u64 task = bpf_get_current_task();
	struct context context;

	if (find_context(&context)) {
		const struct thread_state *thread = context.thread;

		/* A throw allocates the exception; without that, the thread was killed in new. */
		if (thread->new_call.inner_block)
			abandon_new(&context);
		add_ended_thread_cost(&context);

		struct thread_record *record = reserve_thread_record(thread, RECORD_THREAD_END, 0);

		if (record) {
			__builtin_memcpy(record->text, thread->name, sizeof(thread->name));
			bpf_ringbuf_submit(record, wake_flag());
		} else {
			count_loss(PROBE_LOSS_THREAD_RECORD);
		}
	}
	if (context.thread)
		bpf_map_delete_elem(&threads, &task);
}

/*
 * A process that is killed, or has no C library, ends without asking for the ptrace thread. From
 * Linux 6.16 this tracepoint comes while the memory is still there, and tells the last thread.
 */
SEC("raw_tp/sched_process_exit")
int on_last_exit(struct bpf_raw_tracepoint_args *arguments)
{
	const struct control *state = the_control();

	if (!(__u8)arguments->args[1] || !state || state->seize_scope == SEIZE_NOTHING)
		return 0;

	const __u64 slot = slot_of_process(false);
	const struct image_counts *image = slot == NO_SLOT ? NULL : image_at(slot);

	if (!image || image->was_held_at_exit)
		return 0;
	send_message(arguments, (struct probe_message){ .kind = MESSAGE_DYING }, false);
	/* Half of the budget is kept for the loader's holds, on which counts depend. */
	hold_for_reader(arguments, HOLD_BUDGET_NS / 2, SAME_CPU_PATIENCE_NS);
	return 0;
}

SEC("raw_tp/sched_process_exit")
int on_exit(void *arguments __attribute__((unused)))
{
	struct thread_state *thread = known_thread();

	if (thread) {
		bpf_get_current_comm(thread->name, sizeof(thread->name));
		end_thread();
	}
	if (is_leader())
		set_leader_lost(true);
	return 0;
}

/* What the process calls from now on must not be charged to the image that it has left. */
SEC("raw_tp/sched_process_exec")
int on_exec(struct bpf_raw_tracepoint_args *arguments)
{
	struct control *state = the_control();
	const __u32 former_tid = arguments->args[1];

	/* A thread that execs takes the place of its leader. */
	if (former_tid != (__u32)bpf_get_current_pid_tgid())
		set_leader_lost(false);

	const bool is_wanted = may_seize();

	end_thread();

	const bool was_bound = forget_process();

	if (is_wanted && ask_ptrace_thread(arguments, MESSAGE_SEIZE_SELF))
		return 0;
	if (is_wanted)
		note_unseized(bpf_get_current_task());
	if (was_bound && state)
		atomic_add(&state->execs, 1);
	return 0;
}

SEC("raw_tp/task_newtask")
int on_new_task(struct bpf_raw_tracepoint_args *arguments)
{
	const __u64 task = arguments->args[0];
	const __u64 flags = arguments->args[1];
	struct control *state = the_control();

	/* The kernel may skip on_exit, and leave the entry of an earlier task at this address. */
	bpf_map_delete_elem(&threads, &task);
	if (!state)
		return 0;
	if (state->seize_scope != SEIZE_NOTHING)
		bpf_map_delete_elem(&unseized, &task);

	struct thread_state *parent = known_thread();

	if (parent)
		parent->cost_ns += state->new_task_cost_ns;

	/* For a new thread too: only a leader can tell that an entry is a dead process's. */
	const __u64 slot = parent ? parent->slot : slot_of_process(false);

	if (flags & CLONE_THREAD)
		return 0;

	const struct image_counts *image = slot == NO_SLOT ? NULL : image_at(slot);

	if (image && image->python.runtime)
		state->python_forker = slot + 1;

	/* The kernel's own event does not tell a vfork from a fork. */
	send_message(
		arguments,
		(struct probe_message){ .kind = flags & CLONE_VM ? MESSAGE_VFORK : MESSAGE_FORK },
		slot != NO_SLOT);

	const bool is_wanted = state->seize_scope == SEIZE_TREE && may_seize();

	/* A vfork child needs no probes of its own before its exec. */
	if (is_wanted && !(flags & CLONE_VM) && ask_ptrace_thread(arguments, MESSAGE_SEIZE_CHILD))
		return 0;
	if (is_wanted)
		note_unseized(task);
	if (slot == NO_SLOT)
		return 0;
	if (!is_wanted || !(flags & CLONE_VM))
		atomic_add(&state->forks, 1);
	if (flags & CLONE_VM) /* a vfork child runs on its parent's heap under a pid of its own */
		bind_task(task, slot);
	return 0;
}
