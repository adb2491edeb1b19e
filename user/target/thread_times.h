/* How long a thread has run, and how long it has waited for a CPU. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct thread_times {
	bool is_known; /* false if the thread is gone, or the kernel keeps no such times */
	uint64_t ran_ns;
	uint64_t waited_ns;
	uint64_t turns; /* how often the thread got a CPU */
};

/* Remembers the thread ids of processes in other pid namespaces. Starts zeroed. */
struct thread_finder {
	GHashTable *tids_by_pid; /* tables from a thread's own id to its id in our namespace */
	uint64_t expires_ns;
};

/* own_tid is the thread's id in its own namespace. */
struct thread_times thread_times_read(struct thread_finder *finder, pid_t pid, pid_t own_tid);
void thread_finder_clear(struct thread_finder *finder);
