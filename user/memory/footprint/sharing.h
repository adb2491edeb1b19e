/* How much of a process's RSS other processes have too. */
#pragma once

#include "memory/process_memory.h"
#include "profile/memory.h"

/* Sets pss_bytes, private_bytes and fork_shared_bytes, as far as they can be measured. */
void sharing_read(struct process_memory *memory, struct memory_reading *reading);
