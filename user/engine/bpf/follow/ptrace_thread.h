/*
 * The thread that is the ptrace tracer. It takes hold of a process when a probe asks for that, and
 * does nothing slow, since the probe spins meanwhile. Any of our threads can wait for its tracees.
 */
#pragma once

#include <sys/ptrace.h>

#include "engine/bpf/maps/programs.h"

struct catcher;

struct error *catcher_start(const struct programs *programs, bool catches_children,
			    struct catcher **out);
/* The kernel lets go of every task that is still held, without interrupting any. */
void catcher_stop(struct catcher *catcher);

/* The task will stop at its exec or its exit. Returns 0 or an errno. */
int catcher_seize(struct catcher *catcher, pid_t tid);
/* Does not wait for the request to be carried out. */
void catcher_resume(struct catcher *catcher, enum __ptrace_request how, pid_t tid, int signal);
/* These two give zeros if the task is gone. */
unsigned long catcher_event_message(struct catcher *catcher, pid_t tid);
struct __ptrace_syscall_info catcher_position(struct catcher *catcher, pid_t tid);
