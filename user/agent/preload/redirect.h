/*
 * Hooks functions that only some libraries have: operator new, mallocx, pidfd_spawn. Exporting
 * those names would make every program find them. So where such a function exists, its symbol and
 * the references already bound to it are pointed at a hook that has no exported name.
 */
#pragma once

#include "agent/preload/library.h"

/* Registers a function, or NULL, for redirect_entry_points() to hook. Returns the function. */
void *redirect_function(void *function, void *hook);
/* Call once, before the program has threads. */
void redirect_entry_points(const struct redirect *entries, uint32_t count);
