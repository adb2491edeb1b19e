/* How much a process's heap has grown: what is live, less the old blocks that it freed. */
#pragma once

#include "heap/old_frees.h"

/* frees may be NULL. holdings is an array of struct holding. */
void net_growth_set(const struct old_frees *frees, const GArray *holdings, struct process *process);
