/*
 * threads COUNT ROUNDS
 *
 * Each of COUNT threads builds and drops a search tree ROUNDS times, so that its stacks vary.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_THREADS 64
#define KEYS 1000

static long rounds;

static int compare(const void *left, const void *right)
{
	return strcmp(left, right);
}

static void *work(void *unused)
{
	for (long round = 0; round < rounds; round++) {
		void *tree = NULL;

		for (unsigned i = 0; i < KEYS; i++) {
			char key[16];

			snprintf(key, sizeof(key), "%x", i * 2654435761U);
			tsearch(strdup(key), &tree, compare);
		}
		tdestroy(tree, free);
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[MAX_THREADS];
	const long count = argc == 3 ? atol(argv[1]) : 0;

	if (count < 1 || count > MAX_THREADS)
		return 2;
	rounds = atol(argv[2]);
	for (long i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, work, NULL);
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
