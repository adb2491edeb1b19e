#pragma once

#include "memory/process_memory.h"

/*
 * Claims the pages of every thread's stack, and of stacks that libc keeps for later threads.
 * Counts the threads that have ended, and have been neither joined nor detached.
 */
void claim_thread_stacks(struct process_memory *memory);

/* The block of the stack whose descriptor lies at the address, or just after it. */
bool thread_stack_near(struct process_memory *memory, uint64_t address,
		       struct address_range *block);
/* Adds the leftovers in the stacks that glibc keeps after their threads have returned or exited. */
void find_ended_thread_stacks(struct process_memory *memory, GArray *ranges);
