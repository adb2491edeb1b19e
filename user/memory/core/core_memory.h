/* Fills a process_memory from a core file. Only process_memory.c calls these. */
#pragma once

#include "memory/process_memory.h"

/* Opens the request's core, and the programs and libraries that it names. */
struct error *core_memory_open(struct process_memory *memory);
/* What the core leaves out of a program or library comes from that file. */
bool core_memory_read(const struct process_memory *memory, uint64_t address, void *buffer,
		      size_t size);
