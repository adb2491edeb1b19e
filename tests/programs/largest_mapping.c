/* Prints how many bytes it can map in one piece, up to 1 GiB. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void)
{
	size_t bytes = 1 << 30;

	printf(" ");
	while (mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
		bytes -= bytes > 128 << 20 ? 1 << 20 : getpagesize();
	printf("%zu\n", bytes);
	return 0;
}
