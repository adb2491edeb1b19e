/*
 * Scrapers expect a profile like Go's, whose allocations add up from one request to the next.
 * Alloy subtracts the previous answer, and takes the rest for all the time between the two.
 */
#pragma once

#include "profile/profile.h"

/*
 * Turns the allocations of a window's sites into sums. They are scaled to stand for the time since
 * the previous window too, and then the previous sums are added. previous may be NULL.
 */
void running_sums_extend(struct profile *window, const struct profile *previous);
