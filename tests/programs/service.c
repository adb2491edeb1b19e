/*
 * A small server to watch. Each round it leaks a record, replaces a cache entry and makes some
 * scratch blocks. It prints "ready", and then works a round each millisecond until stdin ends.
 * With an argument, that becomes its name.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum {
	CACHE_ENTRIES = 16,
	SCRATCH_BLOCKS = 5
};

static void *volatile sink;
static void *cache[CACHE_ENTRIES];

static __attribute__((noipa)) void remember_forever(void)
{
	sink = calloc(1, 2000);
}

static __attribute__((noipa)) void refresh_cache(unsigned round)
{
	free(cache[round % CACHE_ENTRIES]);
	cache[round % CACHE_ENTRIES] = malloc(300);
}

static __attribute__((noipa)) void use_scratch(void)
{
	sink = malloc(24);
	free(sink);
}

static __attribute__((noipa)) void handle_request(unsigned round)
{
	remember_forever();
	refresh_cache(round);
	for (int i = 0; i < SCRATCH_BLOCKS; i++)
		use_scratch();
	sink = NULL;
}

int main(int argc, char **argv)
{
	struct pollfd input = { .fd = 0, .events = POLLIN };

	if (argc > 1)
		prctl(PR_SET_NAME, argv[1]);
	puts("ready");
	fflush(stdout);
	for (unsigned round = 0; poll(&input, 1, 1) <= 0; round++)
		handle_request(round);
	return 0;
}
