#pragma once

#include "memory/process_memory.h"

/* Claims the pages of every thread's stack, and of stacks that libc keeps for later threads. */
void claim_thread_stacks(struct process_memory *memory);
