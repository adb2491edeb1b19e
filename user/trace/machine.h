/* What the machine that we run on has to spare. */
#pragma once

#include <stdint.h>

/* What is free, on the machine, under our cgroups' limits or under ulimit, whichever is least. */
uint64_t machine_free_bytes(void);
/* How many processes the kernel has killed for lack of memory. */
uint64_t machine_oom_kills(void);
/* Raises our limit as far as we may: every process and file that we follow takes some. */
void machine_allow_all_descriptors(void);
