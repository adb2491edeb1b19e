/* Values that a program has given to the kernel, and may have no other copy of. */
#pragma once

#include "memory/process_memory.h"

/* uint64_t: those in epoll's entries, timers and the process's own pipes. `memory` keeps them. */
const GArray *kernel_values(struct process_memory *memory);
