#include "stacks/stack_budget.h"

void stack_budget_count_loss(struct stack_budget *budget)
{
	budget->profile->losses[LOSS_STACK_DROPPED]++;
	if (!budget->has_overflowed)
		profile_notice(budget->profile,
			       "There was no room for more distinct stacks, so allocations with "
			       "new ones have none. Raise --max-memory.");
	budget->has_overflowed = true;
}
