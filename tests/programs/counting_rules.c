/* counting_rules CASE: does one thing whose effect on the totals is known. */
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static volatile size_t too_much = SIZE_MAX / 2, root_of_overflow = (size_t)1 << 33, nothing;
static void *volatile kept;

static void failures(void)
{
	for (int i = 0; i < 100; i++)
		kept = malloc(too_much);
	kept = calloc(root_of_overflow, root_of_overflow);
}

static void products(void)
{
	kept = calloc(1000, 24);
	kept = reallocarray(NULL, 1000, 24);
}

static void reallocs(void)
{
	kept = realloc(NULL, 100);
	kept = realloc(kept, 90);
	kept = realloc(kept, 1 << 20);
	if (!realloc(kept, too_much) && !reallocarray(kept, root_of_overflow, root_of_overflow))
		kept = realloc(kept, 200);
}

static void realloc_to_nothing(void)
{
	kept = realloc(malloc(100), nothing);
}

static void aligned(void)
{
	void *block = NULL;

	for (int i = 0; i < 100; i++)
		if (posix_memalign(&block, 64, 1000))
			exit(1);
	if (!posix_memalign(&block, 3, 1000))
		exit(1);
}

static void zeros(void)
{
	kept = malloc(nothing);
	free(kept);
	free(NULL);
}

static void spike(void)
{
	kept = malloc(100);
	free(malloc(1 << 20));
	kept = malloc(200);
}

static void huge(void)
{
	free(malloc(((size_t)1 << 32) + 5));
}

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	{ "failures", failures }, { "products", products },
	{ "reallocs", reallocs }, { "realloc-to-nothing", realloc_to_nothing },
	{ "aligned", aligned },	  { "zeros", zeros },
	{ "spike", spike },	  { "huge", huge },
};

int main(int argc, char **argv)
{
	for (size_t i = 0; argc > 1 && i < sizeof(cases) / sizeof(*cases); i++)
		if (strcmp(argv[1], cases[i].name) == 0)
			cases[i].run();
	return 0;
}
