/* Remembers each process's footprint over time, and keeps its footprint_growth up to date. */
#pragma once

#include "profile/profile.h"
#include "target/process.h"

struct footprint_history;

struct footprint_history *footprint_history_new(void);
void footprint_history_free(struct footprint_history *history);
DEFINE_AUTO(footprint_history, footprint_history_free)

/* Takes the kernel's cheap counters. Now and then it also reads the process's cgroup. */
void footprint_history_add_status(struct footprint_history *history, struct process *process,
				  uint64_t time_ns, const struct process_status *status);
/* Also sets what the reading's groups have gained since the process's first reading. */
void footprint_history_add_reading(struct footprint_history *history, struct process *process,
				   uint64_t time_ns, const struct memory_reading *reading);
/* For a process that has ended. */
void footprint_history_forget(struct footprint_history *history, const struct process *process);
