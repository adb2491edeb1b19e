/*
 * After an attach or a fork we see new blocks come, but not where the old ones that they replace
 * were allocated. So sites are weighed against the unmatched frees, size by size.
 */
#pragma once

#include "profile/profile.h"

struct turnover;

struct turnover *turnover_new(uint64_t start_ns);
void turnover_free(struct turnover *turnover);

/* The size is as the allocator rounds it, or UNMEASURED. */
void turnover_add_unmatched(struct turnover *turnover, uint64_t time_ns, uint64_t size);

/* Live blocks of one site. */
struct holding {
	uint32_t site; /* an index into the process's */
	uint32_t count;
	uint64_t size;
	uint64_t time_ns; /* of their allocation */
};

/*
 * Sets the process's net growth, and takes back what its growing sites only replaced. holdings is
 * an array of struct holding. turnover may be NULL.
 */
void turnover_weigh(struct turnover *turnover, const GArray *holdings, uint64_t sample_bytes,
		    struct process *process);
/* Whether the process has freed blocks that it had before the trace. */
bool turnover_matters(const struct process *process);
