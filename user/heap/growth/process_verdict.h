/* Whether a process grows: by its sites, its heap as a whole, and its resident memory. */
#pragma once

#include "heap/growth/site_verdicts.h"

/* The time up to which a process is judged. Its totals, ending and peak_ns must be set. */
uint64_t growth_judged_until(const struct process *process);
/* Whether a process was traced long enough for any verdict. */
bool growth_can_be_judged(const struct process *process);
/*
 * Sets the process's growth and net growth, and its sites' trends. The process's counts, timeline
 * and sites must be set. stacks is NULL if the census may lack blocks, or have freed ones.
 */
void growth_judge(const struct census *census, const struct stack_table *stacks,
		  uint64_t sample_bytes, struct process *process);
/* Adds a verdict on the direct mappings. */
void growth_add_mappings(struct process *process, const struct heap_verdict *mappings);
/* Once the sites' lost bytes are known: a rise in lost blocks is growth, however uneven. */
void growth_add_lost_blocks(struct process *process);
/* Withholds the all-clear. Of several doubts, the first in the enum is kept. */
void growth_add_doubt(struct process *process, enum doubt doubt);

/* Gives a verdict to each process that was saved without one, by its sites and timeline. */
void growth_complete_old_profile(struct profile *profile);
