/* Where a process's memory is, read from outside. It is never stopped, and runs no code of ours. */
#pragma once

#include "base/error.h"
#include "memory/request.h"
#include "profile/memory.h"

/*
 * Safe on any thread. It fails if the process is gone or not ours to look at, or if it was
 * cancelled; a heap that cannot be read is no failure, but the reading's heap_obstacle.
 *
 * pinned may be NULL. If blocks were given and the heap was read, *pinned becomes a new table from
 * a site's number to the free bytes that it alone keeps resident, both stored as pointers.
 */
struct error *memory_read(struct memory_request *request, struct memory_reading *reading,
			  GHashTable **pinned);
