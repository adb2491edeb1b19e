/* One image's marked regions. */
#pragma once

#include "profile/profile.h"

struct region_table;

struct region_table *region_table_new(void);
void region_table_free(struct region_table *table);
/* A sample stands for the calls of many passes, so no figure of a single pass will be exported. */
void region_table_expect_estimates(struct region_table *table);

/*
 * depth counts the thread's open regions, this one included, which reveals a lost mark. Passes
 * that were open at the loss are left out. The name is shorter than REGION_NAME_BYTES.
 */
void region_table_begin(struct region_table *table, uint32_t tid, uint32_t depth, const char *name,
			const struct thread_counts *counts);
void region_table_end(struct region_table *table, uint32_t tid, uint32_t depth,
		      const struct thread_counts *counts);
/* An allocation by a thread that is inside a region, for the histograms. */
void region_table_allocated(struct region_table *table, uint32_t tid, uint64_t size);
/* The same allocation, once its stack is known, for the sites of each region that is open. */
void region_table_attribute(struct region_table *table, uint32_t tid, uint64_t size,
			    stack_id stack);

/* Appends the regions that have a finished pass. */
void region_table_export(const struct region_table *table, struct process *process);
