/* One image's waits for the allocator's locks. */
#pragma once

#include "stacks/stack_table.h"

struct wait_event {
	uint64_t time_ns;
	uint64_t wait_ns;
	uint64_t size;		 /* that the waiting call asked for, or UNMEASURED */
	enum call_action action; /* of the waiting call */
	uint32_t tid;
	struct stack_ref stack; /* from the allocator's caller outwards */
};

struct wait_table;

struct wait_table *wait_table_new(void);
void wait_table_free(struct wait_table *table);

void wait_table_record(struct wait_table *table, const struct wait_event *event);
void wait_table_export(const struct wait_table *table, struct process *process);
