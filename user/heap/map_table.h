/* One image's calls of mmap and its kin: the program's own by site, and the allocator's apart. */
#pragma once

#include "heap/stack_table.h"

/* A call of libc's wrapper that has returned, with or without success. */
struct map_call {
	enum call_action action; /* CALL_MMAP to CALL_SBRK */
	uint64_t arguments[4];
	uint64_t result;
	bool by_allocator;
	struct stack_ref stack;
};

struct map_table;

struct map_table *map_table_new(void);
/* A fork's child knows which ranges are the allocator's, and has no sites yet. */
struct map_table *map_table_fork(const struct map_table *parent);
void map_table_free(struct map_table *table);

void map_table_record(struct map_table *table, const struct map_call *call);

/* What the allocator has returned to the kernel so far. */
void map_table_given_back(const struct map_table *table, uint64_t *calls, uint64_t *bytes);
void map_table_export(const struct map_table *table, struct process *process);
