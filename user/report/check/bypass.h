/* Memory that a process got without calling a known allocator. */
#pragma once

#include "profile/profile.h"

/* About how much of the peak RSS that is; 0 if it is little, less than the heap, or unknown. */
uint64_t bypass_bytes(const struct process *process);
