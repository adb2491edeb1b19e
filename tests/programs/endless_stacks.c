/* Allocates once under each of 2^N call stacks, and every time under one that it used before. */
#include <stdlib.h>

#define FRAME static __attribute__((noinline))
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

FRAME void allocate(size_t size)
{
	void *block = malloc(size);

	KEEP(block);
	free(block);
}

FRAME void descend(unsigned path, int depth)
{
	if (!depth) {
		allocate(10);
	} else if (path & 1) {
		descend(path >> 1, depth - 1);
		KEEP(1);
	} else {
		descend(path >> 1, depth - 1);
		KEEP(2);
	}
}

int main(int argc, char **argv)
{
	const int depth = (int)strtol(argv[argc - 1], NULL, 10);

	for (unsigned path = 0; path < 1U << depth; path++) {
		allocate(777);
		descend(path, depth);
	}
	return 0;
}
