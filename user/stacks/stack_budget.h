/*
 * The memory that distinct stacks may take: the tree, its locations, and every image's sites. A
 * program can make new stacks without end. Once the budget is spent, known stacks still count.
 */
#pragma once

#include "profile/notices.h"

/* Stacks get one part in this many of the cap on all tables. */
#define STACK_BUDGET_SHARE 4

struct stack_budget {
	int64_t bytes_left;
	struct profile *profile; /* counts the allocations that lost their stack */
	bool has_overflowed;
};

/* The bytes that each item takes, with the slack of its table and its copy in a profile. */
enum stack_cost {
	COST_OF_NODE = 64,
	COST_OF_LOCATION = 320,
	COST_OF_SITE = 448,
	COST_OF_ENDED_SITE = 192, /* the part that outlasts its image */
	COST_OF_BIN = 48,
};

static inline bool stack_budget_is_spent(const struct stack_budget *budget)
{
	return budget->bytes_left <= 0;
}

/* Counts an allocation whose stack there was no room for. */
static inline void stack_budget_count_loss(struct stack_budget *budget)
{
	budget->profile->losses[LOSS_STACK_DROPPED]++;
	if (!budget->has_overflowed)
		notice_add(budget->profile, NOTICE_STACK_TABLE_FULL, "", 0);
	budget->has_overflowed = true;
}
