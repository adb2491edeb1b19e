/* Blocks of a size that libc never asks for, so that a test can find them in a histogram. */
#pragma once

#include <stdlib.h>

#define MARKED_BYTES 13

static inline void *keep_marked(long count)
{
	void *volatile last = NULL;

	while (count--)
		last = malloc(MARKED_BYTES);
	return last;
}
