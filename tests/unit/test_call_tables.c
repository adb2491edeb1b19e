#include <sys/mman.h>

#include "base/units.h"
#include "heap/map_table.h"
#include "heap/wait_table.h"
#include "memory/range.h"
#include "unit.h"

#define BASE (64 * GIB)
#define PAGES 256

struct fixture {
	struct map_table *table;
	struct profile *profile;
	struct process *process;
	struct stack_budget budget;
};

static int set_up(void **state)
{
	struct fixture *fixture = *state = g_new(struct fixture, 1);

	fixture->budget = (struct stack_budget){ .bytes_left = INT64_MAX };
	fixture->profile = profile_new();
	fixture->process = profile_add_process(fixture->profile);
	fixture->table = map_table_new(fixture->process, &fixture->budget);
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *fixture = *state;

	map_table_free(fixture->table);
	profile_free(fixture->profile);
	g_free(fixture);
	return 0;
}

#define RECORD(fixture, ...) map_table_record((fixture)->table, &(struct map_call){ __VA_ARGS__ })

static uint64_t live_bytes(struct fixture *fixture, stack_id stack)
{
	const GArray *sites = fixture->process->map_sites;

	map_table_export(fixture->table, NULL, fixture->process);
	for (guint i = 0; i < sites->len; i++)
		if (g_array_index(sites, struct map_site, i).stack == stack)
			return g_array_index(sites, struct map_site, i).live_bytes;
	return 0;
}

static void ranges_agree_with_a_list_of_pages(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	const uint64_t page = getpagesize();
	stack_id owners[PAGES] = { 0 };

	for (int step = 0; step < 3000; step++) {
		const int first = g_rand_int_range(random, 0, PAGES);
		const int count = g_rand_int_range(random, 1, MIN(40, PAGES - first) + 1);
		const stack_id owner = g_rand_int_range(random, 0, 4);
		const uint64_t start = BASE + first * page;
		uint64_t expected[4] = { 0 };

		RECORD(fixture, .action = owner ? CALL_MMAP : CALL_MUNMAP, .stack.id = owner,
		       .arguments = { start, count * page - 1, PROT_READ, MAP_FIXED },
		       .result = owner ? start : 0);
		for (int i = 0; i < PAGES; i++) {
			if (i >= first && i < first + count)
				owners[i] = owner;
			expected[owners[i]] += page;
		}
		for (stack_id stack = 1; stack < 4; stack++)
			assert_int_equal(live_bytes(fixture, stack), expected[stack]);
	}
}

static void a_late_munmap_spares_the_next_owner(void **state)
{
	struct fixture *fixture = *state;

	RECORD(fixture, .action = CALL_MMAP, .arguments = { 0, MIB }, .result = BASE,
	       .return_ns = 1, .stack.id = 1);
	RECORD(fixture, .action = CALL_MMAP, .arguments = { 0, MIB }, .result = BASE,
	       .return_ns = 3, .stack.id = 2);
	RECORD(fixture, .action = CALL_MUNMAP, .arguments = { BASE, MIB }, .result = 0,
	       .entry_ns = 2, .return_ns = 4);
	assert_int_equal(live_bytes(fixture, 1), 0);
	assert_int_equal(live_bytes(fixture, 2), MIB);
}

static void only_what_the_allocator_used_is_given_back(void **state)
{
	struct fixture *fixture = *state;

	RECORD(fixture, .action = CALL_MMAP, .arguments = { 0, 8 * MIB }, .result = BASE,
	       .by_allocator = true);
	RECORD(fixture, .action = CALL_MUNMAP, .arguments = { BASE + 4 * MIB, 4 * MIB },
	       .result = 0, .by_allocator = true);
	RECORD(fixture, .action = CALL_MADVISE, .arguments = { BASE, MIB, MADV_FREE }, .result = 0);
	RECORD(fixture, .action = CALL_MADVISE, .arguments = { BASE, MIB, MADV_HUGEPAGE },
	       .result = 0);
	RECORD(fixture, .action = CALL_MADVISE, .arguments = { 2 * BASE, MIB, MADV_DONTNEED },
	       .result = 0);
	RECORD(fixture, .action = CALL_MUNMAP, .arguments = { BASE, 4 * MIB }, .result = -1,
	       .by_allocator = true);

	struct map_table *child = map_table_fork(fixture->table, fixture->process);
	g_autoptr(GArray) ranges = map_table_allocator_ranges(child);

	map_table_free(child);
	assert_int_equal(ranges->len, 1);
	assert_int_equal(g_array_index(ranges, struct address_range, 0).end, BASE + 4 * MIB);
	map_table_export(fixture->table, NULL, fixture->process);
	assert_int_equal(fixture->process->map_sites->len, 0);
	assert_int_equal(figure_or_zero(fixture->process->given_back_calls), 1);
	assert_int_equal(figure_or_zero(fixture->process->given_back_bytes), MIB);
}

static void waits_are_sampled_in_proportion_and_bounded(void **state)
{
	struct process *process = ((struct fixture *)*state)->process;
	const struct lock_waits *waits = &process->lock_waits;
	struct wait_table *table = wait_table_new();

	g_random_set_seed(1);
	for (int i = 0; i < 2000; i++) {
		wait_table_record(table, &(struct wait_event){ .wait_ns = 4999, .tid = 1 });
		wait_table_record(table, &(struct wait_event){ .wait_ns = 50000, .tid = 2 });
	}
	wait_table_export(table, process);
	assert_int_equal(waits->sites->len, 2);
	assert_in_range(waits->samples->len, 150, 250);
	for (guint i = 0; i < waits->samples->len; i++)
		assert_int_equal(g_array_index(waits->samples, struct wait_sample, i).percent, 10);

	for (uint32_t tid = 1; tid <= 20000; tid++)
		wait_table_record(table, &(struct wait_event){ .wait_ns = 900000, .tid = tid });
	wait_table_export(table, process);
	assert_int_equal(figure_or_zero(waits->waits), 24000);
	assert_in_range(waits->sites->len, 1000, 5000);
	assert_in_range(waits->samples->len, 500, 1024);
	wait_table_free(table);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(ranges_agree_with_a_list_of_pages),
		TEST(a_late_munmap_spares_the_next_owner),
		TEST(only_what_the_allocator_used_is_given_back),
		TEST(waits_are_sampled_in_proportion_and_bounded),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
