/* Blocks that a thread is taking from its allocator, or giving back, at this moment. */
#pragma once

#include "memory/scan/snapshot.h"

/* Adds to the listing's `doubtful` each block whose handle a thread is working with. */
void doubt_blocks_in_transit(struct heap_snapshot *snapshot);
