/* A copy of what a trace knows of an image's heap, for a reading on another thread. */
#pragma once

#include "heap/recording.h"

struct known_heap {
	GArray *ranges; /* either may be NULL */
	GArray *blocks;
};

/* Makes the copy, and points the request at it. */
void known_heap_copy(const struct recording *recording, const struct image *image, bool with_blocks,
		     struct known_heap *heap, struct memory_request *request);
void known_heap_clear(struct known_heap *heap);
