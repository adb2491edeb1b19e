/* Values that a program has given to the kernel, and may have no other copy of. */
#pragma once

#include "memory/process_memory.h"

/* uint64_t: the data of epoll's entries and of timers. Read once, and kept by `memory`. */
const GArray *kernel_values(struct process_memory *memory);
