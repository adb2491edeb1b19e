/*
 * bursts COUNT MS: once a line comes, allocates flat out for MS milliseconds, COUNT times over.
 * After each burst it rests for five times as long as the burst took.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int argc, char **argv)
{
	if (argc != 3 || puts("ready") < 0 || fflush(stdout) || getchar() == EOF)
		return 1;
	for (int bursts = atoi(argv[1]); bursts > 0; bursts--) {
		const double start_ms = now_ms();

		while (now_ms() - start_ms < atoi(argv[2])) {
			void *volatile block = malloc(100);

			free(block);
		}
		usleep(5000 * (now_ms() - start_ms));
	}
	return 0;
}
