/* The memory of the machine that we run on. */
#pragma once

#include <stdint.h>

/* What is free, on the machine or under our cgroups' limits, whichever is less. */
uint64_t machine_free_bytes(void);
/* How many processes the kernel has killed for lack of memory. */
uint64_t machine_oom_kills(void);
