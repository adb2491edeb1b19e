/*
 * Notices what happened without libc, however short it was, by calling the roll of those that have
 * ended. Each must be a process that we knew, and must have said farewell or been killed. News of
 * one process comes by several ways and in any order, so nothing is judged before audit_judge().
 */
#pragma once

#include "heap/recording.h"

struct exec_audit;

struct exec_audit *audit_new(struct profile *profile);
void audit_free(struct exec_audit *audit);

/* Somebody is going to reap a process of this number, and it is no stranger. */
void audit_add_known(struct exec_audit *audit, pid_t pid);
void audit_add_reaped(struct exec_audit *audit, pid_t pid, int wait_status);

/* The process has ended, we don't know how, and audit_learn_ending() may yet tell. */
void audit_await_ending(struct exec_audit *audit, struct process *process);
/* A pid of 0 stands for the shell of system() or popen(). */
void audit_learn_ending(struct exec_audit *audit, pid_t pid, int wait_status);
/* The process has ended with no farewell. */
void audit_add_suspect(struct exec_audit *audit, const struct process *process);

/* Counts as losses the strangers and doubts so far. */
void audit_judge(struct exec_audit *audit);
/* Counts one at once, such as "make started a program". */
void audit_count_missed(struct exec_audit *audit, const char *name, const char *what_happened);
