#include "bench/symbol_measure.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <malloc.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "bench/symbol_iteration.h"

#define MIN_ITERATIONS 5
#define MAX_ITERATIONS 1000000
#define MEMORY_PASSES 10

enum clocked {
	LOOKUP,
	LOOKUP_CPU,
	OPEN_AND_LOOKUP,
	CLOCKED_COUNT,
};

struct sample {
	uint64_t ns[CLOCKED_COUNT];
};

static struct error *time_iteration(const struct symbol_case *symbol_case, struct sample *sample,
				    uint64_t *hits)
{
	struct iteration iteration;
	const uint64_t start_ns = clock_now_ns();

	TRY(iteration_open(&iteration, symbol_case));

	/* The CPU clock takes a system call, so it is read outside the wall clock's interval. */
	const uint64_t open_ns = clock_now_ns() - start_ns;
	const uint64_t opened_cpu_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
	const uint64_t opened_ns = clock_now_ns();

	iteration_look_up(&iteration, symbol_case);
	sample->ns[LOOKUP] = clock_now_ns() - opened_ns;
	sample->ns[LOOKUP_CPU] = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) - opened_cpu_ns;
	sample->ns[OPEN_AND_LOOKUP] = open_ns + sample->ns[LOOKUP];
	*hits = iteration.hits;
	return iteration_close(&iteration, symbol_case);
}

static int compare_samples(const void *left, const void *right, void *which)
{
	const uint64_t a = ((const struct sample *)left)->ns[GPOINTER_TO_INT(which)];
	const uint64_t b = ((const struct sample *)right)->ns[GPOINTER_TO_INT(which)];

	return (a > b) - (a < b);
}

static uint64_t median(GArray *samples, enum clocked which)
{
	g_array_sort_with_data(samples, compare_samples, GINT_TO_POINTER(which));
	return g_array_index(samples, struct sample, samples->len / 2).ns[which];
}

struct error *case_measure_time(const struct symbol_case *symbol_case, uint64_t min_time_ns,
				struct case_times *times)
{
	g_autoptr(GArray) samples = g_array_new(FALSE, FALSE, sizeof(struct sample));
	const uint64_t start_ns = clock_now_ns();

	/* Past the limit, new samples replace the oldest. */
	for (times->iterations = 0;
	     times->iterations < MIN_ITERATIONS || clock_now_ns() - start_ns < min_time_ns;
	     times->iterations++) {
		g_array_set_size(samples, MIN(times->iterations + 1, MAX_ITERATIONS));
		TRY(time_iteration(
			symbol_case,
			&g_array_index(samples, struct sample, times->iterations % MAX_ITERATIONS),
			&times->hits));
	}
	times->lookup_ns = median(samples, LOOKUP);
	times->lookup_cpu_ns = median(samples, LOOKUP_CPU);
	times->open_and_lookup_ns = median(samples, OPEN_AND_LOOKUP);
	return NULL;
}

/* The library that has taken malloc over from glibc, or NULL. */
static const char *preloaded_allocator(void)
{
	Dl_info owner;

	if (!dladdr((void *)malloc, &owner) || strstr(owner.dli_fname, "/libc.so"))
		return NULL;
	return owner.dli_fname;
}

char *own_allocator_name(void)
{
	const char *preloaded = preloaded_allocator();

	return preloaded ? g_path_get_basename(preloaded)
			 : g_strconcat("glibc ", gnu_get_libc_version(), NULL);
}

/* From the page tables, since the counters in statm lag. It must not allocate. */
static uint64_t anonymous_rss_bytes(void)
{
	static const char label[] = "\nAnonymous:";
	AUTO_CLOSE int fd = open("/proc/self/smaps_rollup", O_RDONLY | O_CLOEXEC);
	char text[2048] = "";
	const char *field = read(fd, text, sizeof(text) - 1) > 0 ? strstr(text, label) : NULL;

	return field ? strtoull(field + strlen(label), NULL, 10) * KIB : UNMEASURED;
}

struct footprint {
	uint64_t allocated_bytes;
	uint64_t rss_bytes;
};

static struct footprint footprint_after_purge(void)
{
	malloc_trim(0);

	const struct mallinfo2 heap = mallinfo2();

	return (struct footprint){ heap.uordblks + heap.hblkhd, anonymous_rss_bytes() };
}

static const struct spread unmeasured = { UNMEASURED, UNMEASURED, UNMEASURED };

/* Shrinking counts as no growth. */
static void add_growth(struct spread *spread, uint64_t before, uint64_t after)
{
	const uint64_t growth = after - MIN(before, after);

	if (before == UNMEASURED || after == UNMEASURED || spread->sum == UNMEASURED)
		*spread = unmeasured;
	else
		*spread = (struct spread){ spread->sum + growth, MIN(spread->min, growth),
					   MAX(spread->max, growth) };
}

struct error *case_measure_memory(const struct symbol_case *symbol_case, struct case_memory *memory)
{
	const struct spread start =
		preloaded_allocator() ? unmeasured : (struct spread){ .min = UINT64_MAX };

	*memory = (struct case_memory){ MEMORY_PASSES, start, start };
	for (int pass = 0; pass < MEMORY_PASSES; pass++) {
		const struct footprint before = footprint_after_purge();
		struct iteration iteration;

		TRY(iteration_open(&iteration, symbol_case));
		iteration_look_up(&iteration, symbol_case);

		const struct footprint after = footprint_after_purge();

		TRY(iteration_close(&iteration, symbol_case));
		add_growth(&memory->allocated_bytes, before.allocated_bytes, after.allocated_bytes);
		add_growth(&memory->rss_bytes, before.rss_bytes, after.rss_bytes);
	}
	return NULL;
}
