#pragma once

#include "report/view/view.h"

/* If the process runs a language that keeps its objects from malloc: how to see them. Else NULL. */
const char *runtime_pools_hint(const struct view_process *process);
