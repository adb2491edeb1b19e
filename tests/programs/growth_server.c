/*
 * Fills an LRU cache and prints "ready". After a line of input it serves for five seconds, with two
 * leaks and three things that only look like one, prints "done", and waits for another line.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define SITE static __attribute__((noinline))
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

enum {
	TICKS = 500,
	LRU_ENTRIES = 40000,
	WARM_ENTRIES = 1000,
	TOOTH_TICKS = 70,
};

SITE void steady_leak(void)
{
	KEEP(malloc(600));
}

SITE void stepwise_leak(void)
{
	for (int i = 0; i < 20; i++)
		KEEP(malloc(2000));
}

SITE void cache_that_fills_once(void)
{
	static int count;

	for (int i = 0; i < 10 && count < WARM_ENTRIES; i++, count++)
		KEEP(malloc(100));
}

SITE void sawtooth(int tick)
{
	static void *batch[TOOTH_TICKS];

	for (int i = 0; tick % TOOTH_TICKS == 0 && i < TOOTH_TICKS; i++)
		free(batch[i]);
	batch[tick % TOOTH_TICKS] = malloc(300);
}

SITE void lru_cache(int replacements)
{
	static void *entries[LRU_ENTRIES];
	static int oldest;

	for (; replacements--; oldest = (oldest + 1) % LRU_ENTRIES) {
		free(entries[oldest]);
		entries[oldest] = malloc(600);
	}
}

static void report_and_wait(const char *state)
{
	puts(state);
	fflush(stdout);
	getchar();
}

int main(void)
{
	struct timespec due;

	lru_cache(LRU_ENTRIES);
	report_and_wait("ready");
	clock_gettime(CLOCK_MONOTONIC, &due);
	for (int tick = 0; tick < TICKS; tick++) {
		steady_leak();
		if (tick % 100 == 50)
			stepwise_leak();
		cache_that_fills_once();
		sawtooth(tick);
		lru_cache(60);
		due.tv_nsec += 10000000;
		due.tv_sec += due.tv_nsec / 1000000000;
		due.tv_nsec %= 1000000000;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
	}
	report_and_wait("done");
	return 0;
}
