/* Every distinct stack of a trace, shared by all its images. */
#pragma once

#include "profile/profile.h"

/* A stack as the tables of sites know it. */
struct stack_ref {
	stack_id id;
	bool complete;
};

struct stack_table;

struct stack_table *stack_table_new(void);
void stack_table_free(struct stack_table *table);

/*
 * Copies the tree into a profile, keeping the ids. It is quick, since naming is left to the job
 * that it returns. That may run on another thread, one job at a time, while the table is in use.
 */
struct naming_job *stack_table_export(struct stack_table *table, struct profile *profile);
/* Names the frames in the job's profile, adds notices about debug data, and frees the job. */
void naming_job_run(struct naming_job *job);
