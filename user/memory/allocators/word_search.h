/* Looks for an allocator's records by their shape, in memory whose layout is not known. */
#pragma once

#include "memory/process_memory.h"

#define SEARCH_WINDOW_WORDS 24

/* `words` is the window that starts at the address. What is not resident reads as 0. */
typedef void word_visitor(void *context, uint64_t address, const uint64_t *words);

/* Visits every window that starts on a resident anonymous page of the range. */
void word_search(struct process_memory *memory, struct address_range range, word_visitor *visit,
		 void *context);
/* The same for the static data of the program and of all its libraries. */
void word_search_statics(struct process_memory *memory, word_visitor *visit, void *context);
