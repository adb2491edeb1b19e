/*
 * steady_pairs THREADS
 *
 * Each thread calls malloc and free without end. For each line of input, it prints the nanoseconds
 * of CPU time that a pair has taken since the previous line.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define MAX_THREADS 64
#define DEPTH 8
#define HELD_BLOCKS 64

static struct counter {
	_Alignas(128) volatile long pairs;
} counters[MAX_THREADS];

__attribute__((noinline)) static void descend(int depth, struct counter *counter)
{
	void *held[HELD_BLOCKS] = { 0 };

	if (depth)
		descend(depth - 1, counter);
	for (unsigned long i = 0; counter->pairs >= 0; i++) {
		free(held[i % HELD_BLOCKS]);
		held[i % HELD_BLOCKS] = malloc(16 + i % HELD_BLOCKS * 8);
		counter->pairs = (long)i;
	}
	__asm__ volatile("" : : "r"(held) : "memory"); /* keeps this frame on the stack */
}

static void *work(void *counter)
{
	descend(DEPTH, counter);
	return NULL;
}

int main(int argc, char **argv)
{
	const long count = argc == 2 ? atol(argv[1]) : 0;
	double earlier_ns = 0, earlier_pairs = 0;
	pthread_t thread;

	if (count < 1 || count > MAX_THREADS)
		return 2;
	for (long i = 0; i < count; i++)
		pthread_create(&thread, NULL, work, &counters[i]);
	while (getchar() != EOF) {
		struct timespec time;
		double pairs = 0;

		clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
		for (long i = 0; i < count; i++)
			pairs += (double)counters[i].pairs;

		const double ns = (double)time.tv_sec * 1e9 + (double)time.tv_nsec;

		printf("%.3f\n", (ns - earlier_ns) / (pairs - earlier_pairs));
		fflush(stdout);
		earlier_ns = ns;
		earlier_pairs = pairs;
	}
	_exit(0);
}
