/* The profile's notices, without what they say of processes that --process leaves out. */
#pragma once

#include "report/view/view.h"

/* A new array of char *. */
GPtrArray *view_notices(const struct view *view);
/* The same, but missing symbols count only where they hide who made a site that stands out. */
GPtrArray *view_notices_that_matter(const struct view *view);
