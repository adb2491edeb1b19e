/* CPython's allocator for small objects, which a process has beside its malloc. */
#pragma once

#include "memory/allocators/listing.h"

/* The process's interpreter, if it is of a known version; else NULL. */
const struct code_mapping *python_code_of(struct process_memory *memory);

/* Adds the pools that lie outside a finished listing's heap, and finishes it again. */
void python_pools_list(struct process_memory *memory, uint64_t pool_bytes,
		       struct heap_listing *listing);
