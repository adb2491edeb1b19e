/* Memory that open descriptors keep alive: memfds, deleted files in tmpfs, and dma-bufs. */
#pragma once

#include "memory/footprint/groups.h"
#include "memory/footprint/kinds.h"
#include "memory/process_memory.h"

/*
 * Adds each such file once, with the bytes that are not in the process's RSS, and returns their
 * sum. No file is opened. Not measured if the descriptors may not be listed, or time runs out.
 */
struct figure descriptors_count(struct process_memory *memory, struct memory_devices *devices,
				struct grouping *grouping);
