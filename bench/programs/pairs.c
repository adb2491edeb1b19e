/*
 * pairs COUNT [keep]
 *
 * Calls malloc and free COUNT times from a few frames down, and prints the nanoseconds that a pair
 * took. With "keep" it frees nothing, and waits for a line once it has printed.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define DEPTH 8
#define HELD_BLOCKS 64

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

__attribute__((noinline)) static void descend(int depth, long count, bool keep)
{
	static void *volatile held[HELD_BLOCKS];

	if (depth) {
		descend(depth - 1, count, keep);
		__asm__ volatile(""); /* keeps this frame on the stack */
		return;
	}
	for (long i = 0; i < count; i++) {
		if (!keep)
			free(held[i % HELD_BLOCKS]);
		held[i % HELD_BLOCKS] = malloc(keep ? 16 : 16 + i * 8 % 496);
	}
}

int main(int argc, char **argv)
{
	if (argc < 2)
		return 2;

	const long count = atol(argv[1]);
	const bool keep = argc > 2;
	const double start = now_ns();

	descend(DEPTH, count, keep);
	printf("%.1f\n", (now_ns() - start) / (double)count);
	fflush(stdout);
	if (keep)
		getchar();
	return 0;
}
