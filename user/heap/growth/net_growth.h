/* How much a process's heap has grown: what is live, less the old blocks that it freed. */
#pragma once

#include "heap/growth/holdings.h"

/* frees may be NULL, and so may holdings if the process has no old frees. */
void net_growth_set(const struct old_frees *frees, const struct holdings *holdings,
		    bool has_size_map, struct process *process);
