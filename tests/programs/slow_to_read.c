/*
 * A child whose heap takes long to read exits, or execs. Meanwhile its parent forks children, each
 * of which needs a turn of heaptap's loop. Prints how many of them ran during the child's end.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define BLOCKS 150000
#define BLOCK_BYTES 4000

static void *blocks[BLOCKS];

static void fragment_heap(void)
{
	for (int i = 0; i < BLOCKS; i++)
		blocks[i] = malloc(BLOCK_BYTES);
	for (int i = 0; i < BLOCKS / 2; i++)
		free(blocks[2 * (i * 7919L % (BLOCKS / 2))]);
}

/* The kernel takes long to free the pages too, but by then the process has no RSS to show. */
static int has_heap(pid_t pid)
{
	char path[64];
	long pages = 0;

	snprintf(path, sizeof(path), "/proc/%d/statm", pid);

	FILE *file = fopen(path, "r");
	const int is_read = fscanf(file, "%ld", &pages) == 1;

	fclose(file);
	return is_read && pages * getpagesize() > (long)BLOCKS * BLOCK_BYTES;
}

int main(int argc, char **argv)
{
	int ending[2], turns = 0;
	char byte;

	if (argc != 2 || pipe(ending))
		return 2;

	const pid_t child = fork();

	if (!child) {
		fragment_heap();
		if (write(ending[1], "", 1) == 1 && strcmp(argv[1], "exec") == 0)
			execl("/bin/true", "true", NULL);
		return 0;
	}
	if (read(ending[0], &byte, 1) != 1)
		return 2;
	for (; has_heap(child); turns++) {
		const pid_t sibling = fork();

		if (!sibling)
			_exit(0);
		waitpid(sibling, NULL, 0);
	}
	printf("%d\n", turns);
	return waitpid(child, NULL, 0) != child;
}
