/* The profile's notices, without what they say of processes that --process leaves out. */
#pragma once

#include "report/view/view.h"

/* A new array of char *. */
GPtrArray *view_notices(const struct view *view);
