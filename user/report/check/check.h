/* Holds a profile to its budgets. */
#pragma once

#include "report/check/budget.h"

/* Fails unless the view's figures are exact, and those of a run that came to its end. */
struct error *check_can_tell(const struct view *view);

/*
 * Prints a line for each struct budget, with the sites that answer for those that are exceeded.
 * The baseline may be NULL if no budget needs it. On failure nothing is printed.
 */
struct error *check_budgets(const GArray *budgets, const struct view *view,
			    const struct view *baseline, FILE *out, bool *all_kept);
