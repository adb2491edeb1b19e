/* Works out what a thread's seccomp filters would do with a system call. */
#pragma once

#include <linux/seccomp.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct planned_call {
	const char *name;
	struct seccomp_data data;
	uint8_t unknown_arguments; /* a bit for each one whose value cannot be foreseen */
};

/* An array of GArray of struct sock_filter. The thread must be in a ptrace stop of ours. */
struct error *seccomp_filters_read(pid_t tid, GPtrArray **filters);
/* Whether the stopped thread may call restart_syscall() from the instruction before pc. */
bool seccomp_allows_restart(pid_t tid, uint64_t pc);
/* False also if the answer depends on something unknown. */
bool seccomp_filters_allow(const GPtrArray *filters, const struct planned_call *call);
