/*
 * Writable memory that a process shares, and hugetlb pages. A page of shared memory may hold the
 * process's pointers without being in its page tables, as after a fork. Such a page is read from
 * its file, which leaves the process's RSS as it is.
 */
#pragma once

#include "memory/process_memory.h"

/* Adds the pages that hold data to an array of struct address_range, in order. */
void shared_memory_find(const struct process_memory *memory, const struct area *area,
			GArray *ranges);
/* Fails outside shared memory, and without the right to open its file. */
bool shared_memory_read(const struct process_memory *memory, uint64_t address, void *buffer,
			size_t size);
