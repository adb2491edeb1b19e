/*
 * Hooks for what only some allocators have: operator new, mallocx and the like. To export those
 * names would tell every program that it has them. So where they do exist, their symbols and the
 * references already bound to them are pointed at hooks that have no name.
 */
#pragma once

#include "engine/preload/library/library.h"

/* Call it once, before the program has threads. */
void redirect_entry_points(const struct redirect *entries, uint32_t count);
