/* A signal handler cannot unwind past a call whose return address a return probe has replaced. */
#pragma once

#include "bpf/threads.h"

/* The numbers are the same on x86-64 and arm64. */
enum {
	SIGNAL_USR1 = 10,
	SIGNAL_USR2 = 12,
	SIGNAL_ALRM = 14,
	SIGNAL_VTALRM = 26,
	SIGNAL_PROF = 27,
	SIGNAL_IO = 29,
	SIGNAL_FIRST_REAL_TIME = 34, /* libc keeps the two before it */
};

static __always_inline bool may_drive_profiler(__u32 number)
{
	return number == SIGNAL_PROF || number == SIGNAL_VTALRM || number == SIGNAL_ALRM ||
	       number == SIGNAL_USR1 || number == SIGNAL_USR2 || number == SIGNAL_IO ||
	       number >= SIGNAL_FIRST_REAL_TIME;
}

/* On a kernel where return probes are used at all. */
static __always_inline bool awaits_return_probe(const struct thread_state *thread)
{
	return thread->side_call.frame.sp ||
	       (thread->call.frame.sp && thread->call.shape.action != CALL_FREE &&
		thread->call.shape.allocator != ALLOCATOR_SANITIZER);
}

SEC("raw_tp/signal_deliver")
int on_signal(struct bpf_raw_tracepoint_args *arguments)
{
	struct context context;

	if (may_drive_profiler(arguments->args[0]) && find_context(&context) &&
	    awaits_return_probe(context.thread))
		atomic_add(&context.image->hidden_caller_signals, 1);
	return 0;
}
