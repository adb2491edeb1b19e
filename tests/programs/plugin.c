/* A library whose function is named by -DNAME, and whose frame's size is set by -DFRAME_BYTES. */
#include <stdlib.h>

#ifndef FRAME_BYTES
#define FRAME_BYTES 16
#endif

void *plugin_entry(size_t size);

static __attribute__((noinline)) void *NAME(size_t size)
{
	char buffer[FRAME_BYTES];
	void *block = malloc(size);

	__asm__ volatile("" : : "r"(buffer) : "memory");
	return block;
}

void *plugin_entry(size_t size)
{
	void *block = NAME(size);

	__asm__ volatile("");
	return block;
}
