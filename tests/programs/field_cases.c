/* field_cases CASE: programs on which other heap profilers have misled their users. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define OWN_FRAME __attribute__((noipa))
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

static void *volatile kept;

/* Touches 400 MiB, unless it is killed first. */
static OWN_FRAME void hoard(void)
{
	for (int i = 0; i < 400; i++)
		kept = memset(malloc(MIB), 'x', MIB);
}

static OWN_FRAME void *churn_at(size_t depth)
{
	kept = depth ? churn_at(depth - 1) : malloc(100);
	return kept;
}

/* Reads a number of rounds, and in each allocates and frees at ten sites. */
static void churn(void)
{
	char line[32] = "";

	for (long left = atol(fgets(line, sizeof(line), stdin) ?: "0"); left > 0; left--)
		for (size_t depth = 0; depth < 10; depth++)
			free(churn_at(depth));
}

static void *idle(void *unused)
{
	pause();
	return unused;
}

/* Takes much address space and little memory: threads' stacks and a reservation. */
static void reserve(void)
{
	pthread_t thread;

	for (int i = 0; i < 8; i++)
		pthread_create(&thread, NULL, idle, NULL);
	kept = mmap(NULL, 1024 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = { { "hoard", hoard }, { "churn", churn }, { "reserve", reserve } };

int main(int argc, char **argv)
{
	for (size_t i = 0; argc > 1 && i < COUNT(cases); i++)
		if (strcmp(argv[1], cases[i].name) == 0)
			cases[i].run();
	return 0;
}
