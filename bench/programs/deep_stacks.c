/* deep_stacks COUNT: descends by COUNT different ways, and allocates on every tenth level. */
#include <stdint.h>
#include <stdlib.h>

#define DEPTH 1900

static volatile unsigned turns;

static __attribute__((noinline)) void descend(uint64_t way, unsigned depth)
{
	if (depth % 10 == 0)
		free(malloc(16 + depth));
	if (depth == DEPTH)
		return;
	if (way >> depth % 64 & 1) {
		descend(way, depth + 1);
		turns++;
	} else {
		descend(way, depth + 1);
		turns--;
	}
}

int main(int argc, char **argv)
{
	const uint64_t count = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;

	for (uint64_t way = 0; way < count; way++)
		descend(way, 0);
	return 0;
}
