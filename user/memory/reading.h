/* Where a process's memory is, read from outside. The process is neither stopped nor changed. */
#pragma once

#include "base/error.h"
#include "memory/request.h"
#include "profile/memory.h"

/*
 * Safe on any thread. Fails if the process is gone or may not be read, or if the reading was
 * cancelled; a heap that cannot be read is no failure, but the reading's heap_obstacle.
 * The reading must be zeroed or hold an earlier one. Clear it afterwards, even after a failure.
 *
 * pinned may be NULL. If blocks were given and the heap was read, *pinned becomes a new table from
 * a site's number to the free bytes that it alone keeps resident, both stored as pointers.
 */
struct error *memory_read(struct memory_request *request, struct memory_reading *reading,
			  GHashTable **pinned);
