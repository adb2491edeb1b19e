#include <stdlib.h>

void calledBack(size_t size); /* in main.go */

void *volatile kept;

__attribute__((noinline)) void c_descend(int levels, size_t size)
{
	volatile char room[2000];

	room[0] = 1;
	if (levels)
		c_descend(levels - 1, size);
	else
		kept = malloc(size);
	room[1] = room[0];
}

void c_call_back(size_t size)
{
	calledBack(size);
	kept = malloc(size + 1);
}
