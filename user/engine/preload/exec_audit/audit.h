/*
 * Notices what happened without libc, however short it was, by calling the roll of those that have
 * ended. Each must be a process that we knew, and must have said farewell or been killed. News of
 * one process comes by several ways and in any order, so nothing is judged before roll_call().
 */
#pragma once

#include "heap/recording.h"

struct roll;

struct roll *roll_new(struct profile *profile);
void roll_free(struct roll *roll);

/* Somebody is going to reap a process of this number, and it is no stranger. */
void roll_enter(struct roll *roll, pid_t pid);
void roll_reaped(struct roll *roll, pid_t pid, int wait_status);

/* The process has ended, we don't know how, and roll_learn_ending() may yet tell. */
void roll_await_ending(struct roll *roll, struct process *process);
/* A pid of 0 stands for the shell of system() or popen(). */
void roll_learn_ending(struct roll *roll, pid_t pid, int wait_status);
/* The process has ended with no farewell. */
void roll_doubt(struct roll *roll, const struct process *process);

/* Counts as losses the strangers and doubts so far. */
void roll_call(struct roll *roll);
/* Counts one at once, such as "make started a program". */
void roll_miss(struct roll *roll, const char *name, const char *deed);
