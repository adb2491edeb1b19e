/*
 * Hooks for what only some libraries have: operator new, mallocx, pidfd_spawn. To export those
 * names would tell every program that it has them. So where they do exist, their symbols and the
 * references already bound to them are pointed at hooks that have no name.
 */
#pragma once

#include "agent/preload/library.h"

/* Adds a function, which may be NULL, to those that the next call will hook. Returns it. */
void *redirect_function(void *function, void *hook);
/* Call it once, before the program has threads. */
void redirect_entry_points(const struct redirect *entries, uint32_t count);
