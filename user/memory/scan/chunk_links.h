/*
 * glibc knows a chunk by the address of the last word of the block before it. In a heap that
 * changes while it is read, the links of free chunks turn up inside listed blocks, and would hide
 * leaks.
 */
#pragma once

#include "memory/scan/pointer_stream.h"

/* Whether the heap is glibc's, and the pointer is to the last word of one of the stream's targets.
 */
bool may_be_chunk_address(const struct pointer_stream *stream, uint64_t pointer);
/* Whether such a pointer is also one of a pair that follows a chunk's size. */
bool may_be_chunk_link(const struct pointer_stream *stream, struct found_pointer pointer);
