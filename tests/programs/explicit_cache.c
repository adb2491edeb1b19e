/* Waits for a line before and after it leaves free blocks in a jemalloc cache of its own. */
#include <jemalloc/jemalloc.h>
#include <stdlib.h>
#include <unistd.h>

#pragma weak mallctl
#pragma weak mallocx
#pragma weak dallocx

static void wait_for_line(void)
{
	char byte;

	if (write(STDOUT_FILENO, "\n", 1) != 1 || read(STDIN_FILENO, &byte, 1) != 1)
		exit(1);
}

int main(void)
{
	unsigned cache;
	size_t size = sizeof(cache);

	free(malloc(1));
	wait_for_line();
	if (mallctl("tcache.create", &cache, &size, NULL, 0))
		return 1;
	for (size = 8; size <= 32768; size += size / 8)
		dallocx(mallocx(size, MALLOCX_TCACHE(cache)), MALLOCX_TCACHE(cache));
	wait_for_line();
}
