/*
 * growth_shapes leaks|harmless|fills|tidy|swells
 *
 * Prints "ready". After a line of input it works for six seconds, by the clock, prints "done", and
 * waits for another line or the end of its input. No block is lost, so only its curve tells a leak.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define SITE static __attribute__((noipa))
#define NO_TAIL_CALL __asm__ volatile("")

enum {
	TICKS = 300,
	TICK_NS = 20000000,
	TOOTH_TICKS = 40,
	ENTRIES = 2000,
	FILL_BYTES = 64 << 10,
	LINKS_PER_TICK = 100000,
};

/* Leaks that share a holder would be reported as the parts of one object. */
static void *volatile kept[TICKS], *volatile spread_kept[TICKS], *volatile mappings[TICKS];
static void *volatile entries[ENTRIES], *volatile chain;
static int kept_count, spread_count, mapping_count;
static char *volatile buffer;

SITE void beside_teeth(void)
{
	kept[kept_count++] = malloc(5000);
}

SITE void teeth(int tick)
{
	static void *volatile batch[TOOTH_TICKS];

	for (int i = 0; tick % TOOTH_TICKS == 0 && i < TOOTH_TICKS; i++)
		free(batch[i]);
	batch[tick % TOOTH_TICKS] = malloc(5000);
}

SITE void spread(void)
{
	spread_kept[spread_count++] = malloc(900);
}

/* Each bit of the path chooses one of two calls, so nearly every block has its own stack. */
SITE void descend(int depth, int path)
{
	if (!depth) {
		spread();
		NO_TAIL_CALL;
	} else if (path & 1) {
		descend(depth - 1, path / 2);
		__asm__ volatile("nop");
	} else {
		descend(depth - 1, path / 2);
		__asm__ volatile("nop; nop");
	}
}

SITE void maps(void)
{
	mappings[mapping_count++] =
		mmap(NULL, 1 << 16, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

SITE void load(void)
{
	for (int i = 0; i < ENTRIES; i++)
		entries[i] = malloc(300);
}

SITE void update(int entry)
{
	free(entries[entry]);
	entries[entry] = malloc(300);
}

SITE void reserve(void)
{
	buffer = malloc(2 * TICKS * FILL_BYTES);
	madvise(buffer - (size_t)buffer % 4096, 2 * TICKS * FILL_BYTES, MADV_NOHUGEPAGE);
}

static void work(const char *shape, int tick)
{
	teeth(tick);
	for (int i = 0; i < 3; i++)
		update(3 * tick + i);
	if (!strcmp(shape, "leaks") || !strcmp(shape, "tidy"))
		beside_teeth();
	if (!strcmp(shape, "leaks")) {
		descend(12, rand());
		maps();
	}
	for (int i = 0; !strcmp(shape, "swells") && i < LINKS_PER_TICK; i++) {
		void **link = malloc(24);

		*link = chain;
		chain = link;
	}
	if (!strcmp(shape, "fills"))
		memset(buffer + tick * FILL_BYTES, 1, FILL_BYTES);
}

static void report_and_wait(const char *state)
{
	puts(state);
	fflush(stdout);
	getchar();
}

int main(int argc, char **argv)
{
	struct timespec due;

	if (argc != 2)
		return 2;
	load();
	if (!strcmp(argv[1], "fills"))
		reserve();
	report_and_wait("ready");
	clock_gettime(CLOCK_MONOTONIC, &due);
	for (int tick = 0; tick < TICKS; tick++) {
		work(argv[1], tick);
		due.tv_nsec += TICK_NS;
		due.tv_sec += due.tv_nsec / 1000000000;
		due.tv_nsec %= 1000000000;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
	}
	report_and_wait("done");
	while (!strcmp(argv[1], "tidy") && kept_count)
		free(kept[--kept_count]);
	return 0;
}
