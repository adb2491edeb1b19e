/* For a scan: lists threads with the registers that the kernel last saved. Needs the kernel's BTF.
 */
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "bpf/registers.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

#define SCHED_FIFO 1
#define SCHED_RR 2
#define SCHED_DEADLINE 6

/* The loader looks up the offsets of these members in the running kernel. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct upid {
	int nr;
};

struct pid {
	unsigned level;
	struct upid numbers[1];
};

struct fpstate {
	union fpregs_state {
		__u8 unused;
	} regs;
};

struct fpu {
	struct fpstate *fpstate;
};

struct thread_struct {
#ifdef __TARGET_ARCH_x86
	unsigned long fsbase;
	struct fpu fpu;
#else
	struct {
		unsigned long tp_value;
		struct user_fpsimd_state {
			__u8 unused;
		} fpsimd_state;
	} uw;
#endif
};

struct task_struct {
	unsigned __state; // NOLINT(bugprone-reserved-identifier): the kernel's name
	int on_cpu;
	unsigned policy;
	struct thread_info {
		__u32 cpu;
	} thread_info;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct thread_struct thread;
};

struct pt_regs {
	unsigned long orig_ax;
	__s32 syscallno;
};
#pragma clang attribute pop

struct iterator_context {
	struct {
		struct seq_file *seq;
	} * meta;
	struct task_struct *task;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct saved_thread);
} scratch SEC(".maps");

static __u32 id_in_our_namespace(struct task_struct *task)
{
	struct task_struct *reader = (void *)bpf_get_current_task();
	const unsigned level = BPF_CORE_READ(reader, thread_pid, level);
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	__u32 id = 0;

	bpf_probe_read_kernel(&id, sizeof(id),
			      (char *)pid->numbers +
				      (__u64)level * bpf_core_type_size(struct upid));
	return id;
}

#ifdef __TARGET_ARCH_x86
#define SAVED_GENERAL_WORDS 21
#define XMM_OFFSET 160
#define XMM_BYTES 256

static void read_rest(struct task_struct *task, struct pt_regs *saved, struct thread_registers *out)
{
	/* Since Linux 6.16 the record of the vector unit follows the task. */
	struct fpu *fpu = bpf_core_field_exists(task->thread.fpu)
				  ? &task->thread.fpu
				  : (void *)task + bpf_core_type_size(struct task_struct);

	out->is_in_call = (long)BPF_CORE_READ(saved, orig_ax) >= 0;
	out->thread_pointer = BPF_CORE_READ(task, thread.fsbase);
	if (bpf_core_field_exists(fpu->fpstate))
		bpf_probe_read_kernel(out->vectors, XMM_BYTES,
				      (char *)&BPF_CORE_READ(fpu, fpstate)->regs + XMM_OFFSET);
}
#else
#define SAVED_GENERAL_WORDS 34

static void read_rest(struct task_struct *task, struct pt_regs *saved, struct thread_registers *out)
{
	out->is_in_call = BPF_CORE_READ(saved, syscallno) >= 0;
	out->thread_pointer = BPF_CORE_READ(task, thread.uw.tp_value);
	bpf_probe_read_kernel(out->vectors, sizeof(out->vectors), &task->thread.uw.fpsimd_state);
}
#endif

static int busy_cpu(struct task_struct *task)
{
	if (!bpf_core_field_exists(task->on_cpu) || !bpf_core_field_exists(task->thread_info.cpu))
		return -1;

	const unsigned policy = BPF_CORE_READ(task, policy);

	if (!BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu) || policy == SCHED_FIFO ||
	    policy == SCHED_RR || policy == SCHED_DEADLINE)
		return -1;
	return BPF_CORE_READ(task, thread_info.cpu);
}

/* Hides where a pointer came from, so that the verifier allows any arithmetic on it. */
static void *plain_address(void *pointer)
{
	void *copy;

	bpf_probe_read_kernel(&copy, sizeof(copy), &pointer);
	return copy;
}

SEC("iter/task")
int list_threads(struct iterator_context *context)
{
	const __u32 zero = 0;
	struct saved_thread *record = bpf_map_lookup_elem(&scratch, &zero);
	struct task_struct *typed_task = context->task;

	if (!typed_task || !record)
		return 0;

	struct pt_regs *saved = plain_address((void *)bpf_task_pt_regs(typed_task));
	struct task_struct *task = plain_address(typed_task);

	record->pid = id_in_our_namespace(BPF_CORE_READ(task, group_leader));
	record->tid = id_in_our_namespace(task);
	record->is_runnable = !BPF_CORE_READ(task, __state);
	record->busy_cpu = busy_cpu(task);
	read_rest(task, saved, &record->registers);
	if (!bpf_probe_read_kernel(record->registers.general, SAVED_GENERAL_WORDS * 8, saved))
		bpf_seq_write(context->meta->seq, record, sizeof(*record));
	return 0;
}
