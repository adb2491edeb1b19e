/*
 * Pages that are not in a process's page tables, but whose bytes are in a file: shared memory after
 * a fork, and code that has not run. Reading the file leaves the process's RSS as it is.
 */
#pragma once

#include "memory/process_memory.h"

/* For shared or hugetlb memory: adds the pages that hold data to ranges, in order. */
void shared_memory_find(const struct process_memory *memory, const struct area *area,
			GArray *ranges);
/* Fails outside shared memory and code, and without the right to open the file. */
bool backing_file_read(const struct process_memory *memory, uint64_t address, void *buffer,
		       size_t size);
