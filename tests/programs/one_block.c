/* Allocates as many bytes as its argument says, in a function that is named by -DNAME. */
#include <stdlib.h>

static __attribute__((noinline)) void *NAME(size_t size)
{
	void *block = malloc(size);

	__asm__ volatile("");
	return block;
}

int main(int argc, char **argv)
{
	return argc != 2 || !NAME(atoi(argv[1]));
}
