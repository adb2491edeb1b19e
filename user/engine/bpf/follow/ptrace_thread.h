/*
 * The thread that makes all ptrace calls. It seizes a process when a probe asks for that, and does
 * nothing slow, since the probe spins meanwhile. Any of our threads can wait for the tracees.
 */
#pragma once

#include <sys/ptrace.h>

#include "engine/bpf/maps/programs.h"
#include "memory/threads/sample.h"

struct ptrace_thread;

struct error *ptrace_thread_start(const struct programs *programs, bool seizes_children,
				  struct ptrace_thread **out);
/* The kernel lets go of every task that is still held, without interrupting any. */
void ptrace_thread_stop(struct ptrace_thread *tracer);

/* The task will stop at its exec or its exit. Returns 0 or an errno. */
int ptrace_thread_seize(struct ptrace_thread *tracer, pid_t tid);
/* Does not wait for the request to be carried out. */
void ptrace_thread_resume(struct ptrace_thread *tracer, enum __ptrace_request how, pid_t tid,
			  int signal);
/* As PTRACE_SYSCALL, but may pass over the calls from that range of code which map no code. */
void ptrace_thread_step(struct ptrace_thread *tracer, pid_t tid, int signal, uint64_t start,
			uint64_t end);
/* False unless the task is in a stop of ours. */
bool ptrace_thread_registers(struct ptrace_thread *tracer, pid_t tid,
			     struct thread_registers *registers);
/* These two give zeros if the task is gone. */
unsigned long ptrace_thread_event_message(struct ptrace_thread *tracer, pid_t tid);
struct __ptrace_syscall_info ptrace_thread_position(struct ptrace_thread *tracer, pid_t tid);
