/* The memory and descriptors that are available to heaptap. */
#pragma once

#include <stdint.h>

#include "base/units.h"

/* What is free, on the machine, under our cgroups' limits or under ulimit, whichever is least. */
uint64_t machine_free_bytes(void);
/* How many processes the kernel has killed for lack of memory. */
uint64_t machine_oom_kills(void);
/* If memory runs out all the same, the kernel then ends heaptap before its target. */
void machine_offer_self_to_oom_killer(void);
/* Raises RLIMIT_NOFILE to its maximum: every traced process and file takes descriptors. */
void machine_allow_all_descriptors(void);

/* How much one reading of a heap may add to heaptap's memory. Even a small one has fixed needs. */
static inline uint64_t reading_room_bytes(uint64_t max_memory_bytes)
{
	return MAX(max_memory_bytes, 64 * MIB);
}
