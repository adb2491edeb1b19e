/*
 * Allocates as fast as it can, for as long as each line of input says: "churn N" makes N rounds,
 * and "serve MS" churns beside a full cache and leaks a block every MS milliseconds, until the next
 * line. It prints its pid, and then a number for each line.
 */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noipa))
#ifndef CACHE_ENTRIES
#define CACHE_ENTRIES 20000
#endif

static void *cache[CACHE_ENTRIES];
static void *volatile latest;

static NOINLINE void *wrapper(size_t size)
{
	void *block = malloc(size);

	if (!block)
		abort();
	return block;
}

/* Three allocations, of 48, 100 and 300 bytes. */
static NOINLINE void churn(long rounds)
{
	while (rounds--) {
		free(wrapper(48));
		free(realloc(realloc(latest = NULL, 100), 300));
	}
}

#define FOUR_TIMES(code) code code code code
#define CALLERS 256

/* Makes thousands of callers and sizes busy at once. Returns the number of allocations. */
static NOINLINE long churn_widely(long rounds)
{
	for (long i = 0; i < rounds; i++) {
		const size_t size = 32 << i % 6 | i % 4 << (i % 6 + 3);

		FOUR_TIMES(FOUR_TIMES(FOUR_TIMES(FOUR_TIMES(free(malloc(size));))))
	}
	return rounds * CALLERS;
}

static void *churn_once(void *unused)
{
	churn(1);
	return unused;
}

/* The threads are joined last, so that each has a stack of its own. */
static void churn_on_new_threads(long count)
{
	pthread_t threads[count];

	for (long i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, churn_once, NULL);
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

__attribute__((weak)) void *operator_new(size_t size) __asm__("_Znwm");
__attribute__((weak)) void operator_delete(void *block) __asm__("_ZdlPv");

/* Returns how many blocks of 256 bytes it took: none, unless the allocator has these operators. */
static NOINLINE long churn_new(long blocks)
{
	for (long i = 0; operator_new && i < blocks; i++)
		operator_delete(operator_new(256));
	return operator_new ? blocks : 0;
}

static NOINLINE void keep(long blocks)
{
	while (blocks--)
		latest = wrapper(24);
}

static NOINLINE void replace_entry(void)
{
	static size_t next;

	free(cache[next]);
	cache[next] = wrapper(200);
	next = (next + 1) % CACHE_ENTRIES;
}

static NOINLINE void leak(void)
{
	latest = wrapper(1000);
}

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static long serve(long period_ms)
{
	const long start_ms = now_ms();
	long leaked = 0;

	while (!poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, 0)) {
		churn(2000);
		for (int i = 0; i < 20; i++)
			replace_entry();
		for (; leaked < (now_ms() - start_ms) / period_ms; leaked++)
			leak();
	}
	return leaked;
}

static long obey(const char *order, long number, char **arguments)
{
	if (!strcmp(order, "churn"))
		churn(number);
	else if (!strcmp(order, "widely"))
		return churn_widely(number);
	else if (!strcmp(order, "threads"))
		churn_on_new_threads(number);
	else if (!strcmp(order, "new"))
		return churn_new(number);
	else if (!strcmp(order, "keep"))
		keep(number);
	else if (!strcmp(order, "serve"))
		return serve(number);
	else if (!strcmp(order, "exec"))
		execv(arguments[0], arguments);
	if (strcmp(order, "fork") != 0)
		return 0;

	int ready[2];
	const pid_t child = pipe(ready) ? -1 : fork();

	if (child)
		return read(ready[0], &(char){ 0 }, 1) * child;
	churn(number);
	if (write(ready[1], "", 1) != 1)
		abort();
	/* The child lasts as long as its parent. */
	for (const pid_t parent = getppid(); getppid() == parent;)
		usleep(10000);
	_exit(0);
}

int main(int count, char **arguments)
{
	char line[64], order[16];
	long number = 0, answer = getpid();

	setvbuf(stdin, NULL, _IONBF, 0);
	for (int i = 0; i < CACHE_ENTRIES; i++)
		replace_entry();
	while (printf("%ld\n", answer) && !fflush(stdout) && fgets(line, sizeof(line), stdin) &&
	       sscanf(line, "%15s %ld", order, &number) > 0)
		answer = obey(order, number, arguments);
	return count - 1;
}
