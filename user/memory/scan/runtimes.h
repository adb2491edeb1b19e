/* Runtimes that keep pointers to the heap in forms that a search cannot recognise. */
#pragma once

#include "memory/process_memory.h"

/* A static name such as "the JVM", or NULL if the process has no such runtime. */
const char *runtime_that_hides_pointers(struct process_memory *memory);
