/* The stacks and thread-local storage of a process's threads. */
#pragma once

#include "memory/scan/roots.h"

/*
 * A new array of struct root, by address, that tells whose these ranges are, resident or not. Adds
 * the parts of stacks that hold only leftovers to `dead`, an array of struct address_range.
 */
GArray *thread_memory_find(struct process_memory *memory, const GArray *threads, GArray *dead);
