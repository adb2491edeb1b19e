/* past_malloc HOW: touches 64 MiB, which it gets by "mmap", "munmap" (and returns it) or "malloc".
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define BYTES (64 << 20)

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;

	char *memory = strcmp(argv[1], "malloc") == 0 ? malloc(BYTES)
						      : mmap(NULL, BYTES, PROT_READ | PROT_WRITE,
							     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memset(memory, 1, BYTES);
	return strcmp(argv[1], "munmap") == 0 ? munmap(memory, BYTES) : 0;
}
