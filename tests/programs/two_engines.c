/*
 * A forked worker that replaces an inherited cache and leaks, with threads and regions on both
 * sides of the fork. Only run_threads() is concurrent, and its threads do the same on every run.
 */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "heaptap.h"

#define ENTRIES 6000
#define ENTRY_BYTES 3000
#define LEAKED_BYTES 100000
#define STEPS 200
#define STEP_US 14000
#define THREADS 3

static void *volatile cache[ENTRIES];
static void *volatile leaked;

static void *serve(void *rounds)
{
	for (long round = 0; round < (long)rounds; round++) {
		heaptap_region_begin("request");
		void *volatile block = calloc(10, 500);
		heaptap_region_begin("reply");
		block = realloc(block, 9000 + round);
		heaptap_region_end();
		free(block);
		heaptap_region_end();
	}
	return NULL;
}

static void run_threads(void)
{
	pthread_t threads[THREADS];

	for (long i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, serve, (void *)(100 * (i + 1)));
	for (long i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

static __attribute__((noinline)) void replace_entry(int entry)
{
	if (entry % 2) {
		free(cache[entry]);
		cache[entry] = NULL;
	}
	cache[entry] = realloc(cache[entry], ENTRY_BYTES);
}

static __attribute__((noinline)) void leak(void)
{
	leaked = malloc(LEAKED_BYTES);
}

int main(void)
{
	for (int entry = 0; entry < ENTRIES; entry++)
		cache[entry] = malloc(ENTRY_BYTES);
	if (fork()) {
		run_threads();
		wait(NULL);
		return 0;
	}
	run_threads();
	for (int entry = 0; entry < ENTRIES; entry++) {
		replace_entry(entry);
		if (entry % (ENTRIES / STEPS) == 0) {
			leak();
			usleep(STEP_US);
		}
	}
	return 0;
}
