/* What the kernel shows of a process's execs and children, even those that bypassed libc. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Both are 0 if unknown. */
struct kernel_evidence {
	uint64_t child_faults; /* grows with every child that the process reaps */
	uint64_t stack_start;  /* moves with an exec */
};

struct kernel_evidence kernel_evidence_read(pid_t pid);

/*
 * Notices any exec by a process that has one thread so far, or by its descendants. Returns a
 * descriptor, or -1 where perf events are not allowed.
 */
int exec_detector_open(pid_t pid);
bool exec_detector_has_fired(int fd);
