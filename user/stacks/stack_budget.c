#include "stacks/stack_budget.h"

#include "profile/notices.h"

void stack_budget_count_loss(struct stack_budget *budget)
{
	budget->profile->losses[LOSS_STACK_DROPPED]++;
	if (!budget->has_overflowed)
		notice_add(budget->profile, NOTICE_STACK_TABLE_FULL, "", 0);
	budget->has_overflowed = true;
}
