/* The part of a reading that is not about the heap or the ledger. */
#pragma once

#include "memory/footprint/kinds.h"
#include "memory/process_memory.h"
#include "profile/memory.h"

/* Sets the members of a reading from pss_bytes on. The stacks must have been claimed. */
void footprint_read(struct process_memory *memory, struct memory_reading *reading);
