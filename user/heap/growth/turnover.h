/*
 * After an attach or a fork we see new blocks come, but not where the old ones that they replace
 * were allocated. So sites are weighed against the old frees, size by size.
 */
#pragma once

#include "heap/growth/holdings.h"

/*
 * Takes back what the growing sites only replaced, in a process whose net growth is set. frees may
 * be NULL.
 */
void turnover_weigh(const struct old_frees *frees, const struct holdings *holdings,
		    uint64_t sample_bytes, struct process *process);
