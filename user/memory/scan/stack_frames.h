/* Which function a word on a thread's stack belongs to. */
#pragma once

#include "memory/scan/modules.h"
#include "memory/scan/threads.h"

/* A new array of the thread's frames. It is empty unless they lead all the way to the outermost. */
GArray *stack_frames_read(const struct scan_modules *modules, struct process_memory *memory,
			  const struct thread_sample *thread, uint64_t stack_end);
/* An address in the code of the function that the word belongs to, or 0. */
uint64_t stack_frames_owner(const GArray *frames, uint64_t word_address);
