/*
 * Finds out afterwards that a program was started without libc, however briefly it ran. Every
 * reaped child must be a known process, and must have exited through libc or been killed. Reports
 * about one process come by several routes in any order, so only audit_judge() draws conclusions.
 */
#pragma once

#include "heap/recording.h"
#include "profile/notices.h"

struct exec_audit;

struct exec_audit *audit_new(struct profile *profile);
void audit_free(struct exec_audit *audit);

/* A known process has this pid, and will be reaped. */
void audit_add_known(struct exec_audit *audit, pid_t pid);
void audit_add_reaped(struct exec_audit *audit, pid_t pid, int wait_status);

/* The process has ended with an unknown status, which audit_learn_ending() may yet supply. */
void audit_await_ending(struct exec_audit *audit, struct process *process);
/* A pid of 0 stands for the shell of system() or popen(). */
void audit_learn_ending(struct exec_audit *audit, pid_t pid, int wait_status);
/* The process has ended without passing through exit() or _exit(). */
void audit_add_suspect(struct exec_audit *audit, const struct process *process);

/* Counts as losses the unknown children and the suspects so far. */
void audit_judge(struct exec_audit *audit);
/* Counts a loss at once, such as "make started programs". */
void audit_count_missed(struct exec_audit *audit, const char *name, enum notice_kind cause);
