/* The memory in which the preload library keeps copies of a target's pointers. */
#pragma once

#include "memory/process_memory.h"

/* Adds it to an array of struct address_range. */
void preload_buffers_find(struct process_memory *memory, GArray *ranges);
