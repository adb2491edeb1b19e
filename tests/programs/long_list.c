/* long_list MIB: fills that much heap with one linked list, prints a line and waits. */
#include <stdio.h>
#include <stdlib.h>

#define NODES_PER_MIB (1 << 15)

static void *volatile head;

int main(int argc, char **argv)
{
	for (long left = atol(argv[argc - 1]) * NODES_PER_MIB; left; left--) {
		void **node = malloc(24);

		*node = head;
		head = node;
	}
	puts("ready");
	fflush(stdout);
	return getchar() == EOF;
}
