/*
 * pauses THREADS
 *
 * The first thread watches the clock, while the others wait. For each line of input, it prints the
 * most milliseconds for which it was stopped. Merely waiting for a CPU does not count.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static long count_stops(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw;
}

static void *wait_for_ever(void *unused)
{
	while (poll(NULL, 0, -1))
		free(malloc(1));
	return unused;
}

static double longest_stop_ms(void)
{
	double longest_ms = 0, earlier_ms = now_ms();
	long earlier_stops = count_stops();

	while (poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, 0) <= 0) {
		const double before_ms = now_ms();
		const long stops = count_stops();
		const double gap_ms = now_ms() - earlier_ms;

		if (stops != earlier_stops && gap_ms > longest_ms)
			longest_ms = gap_ms;
		earlier_ms = before_ms;
		earlier_stops = stops;
		free(malloc(1));
	}
	return longest_ms;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	for (long i = 1; argc == 2 && i < atol(argv[1]); i++)
		if (pthread_create(&thread, NULL, wait_for_ever, NULL))
			return 1;
	for (double stop_ms = 0; getchar() != EOF; stop_ms = longest_stop_ms()) {
		printf("%.3f\n", stop_ms);
		fflush(stdout);
	}
	return 0;
}
