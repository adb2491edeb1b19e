/* What a traced program cannot be made to do on demand: lose marks and records. */
#include "unit.h"

#include "heap/region_table.h"

#define TID 7

struct fixture {
	struct region_table *table;
	struct thread_counts counts;
	struct profile *profile;
};

static int set_up(void **state)
{
	struct fixture *fixture = g_new0(struct fixture, 1);

	fixture->table = region_table_new();
	fixture->profile = profile_new();
	*state = fixture;
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *fixture = *state;

	region_table_free(fixture->table);
	profile_free(fixture->profile);
	g_free(fixture);
	return 0;
}

static void begin(struct fixture *fixture, uint32_t depth, const char *name)
{
	region_table_begin(fixture->table, TID, depth, name, &fixture->counts);
}

static void end(struct fixture *fixture, uint32_t depth)
{
	region_table_end(fixture->table, TID, depth, &fixture->counts);
}

static void allocate_unrecorded(struct fixture *fixture, uint64_t size)
{
	fixture->counts.allocations++;
	fixture->counts.allocated_bytes += size;
	fixture->counts.high_water_bytes += size;
}

static void allocate(struct fixture *fixture, uint64_t size, stack_id stack)
{
	allocate_unrecorded(fixture, size);
	region_table_allocated(fixture->table, TID, size);
	region_table_attribute(fixture->table, TID, size, stack);
}

static const struct process *export(struct fixture *fixture)
{
	struct process *process = profile_add_process(fixture->profile);

	region_table_export(fixture->table, process);
	return process;
}

static const struct region *region_at(const struct process *process, guint index)
{
	return &g_array_index(process->regions, struct region, index);
}

static void test_a_lost_mark_drops_only_the_open_passes(void **state)
{
	begin(*state, 1, "end was lost");
	begin(*state, 1, "inner end was lost");
	begin(*state, 2, "inner");
	end(*state, 1);
	begin(*state, 2, "outer begin was lost");
	allocate(*state, 8, 1);
	end(*state, 2);
	end(*state, 1);

	const struct process *process = export(*state);

	assert_int_equal(process->regions->len, 1);
	assert_string_equal(region_at(process, 0)->name, "outer begin was lost");
	assert_int_equal(region_at(process, 0)->allocated_bytes.sum, 8);
}

static void test_a_lost_record_costs_only_the_histogram(void **state)
{
	begin(*state, 1, "region");
	allocate(*state, 8, 1);
	allocate_unrecorded(*state, 16);
	end(*state, 1);

	const struct region *region = region_at(export(*state), 0);

	assert_int_equal(region->allocated_bytes.sum, 24);
	assert_int_equal(region->peak_bytes.max, 24);
	assert_int_equal(region->sizes.length, 0);
}

static void test_deep_recursion_keeps_the_outer_passes(void **state)
{
	for (uint32_t depth = 1; depth <= 1000; depth++)
		begin(*state, depth, "recursive");
	allocate(*state, 8, 5);
	for (uint32_t depth = 1000; depth; depth--)
		end(*state, depth);

	const struct process *process = export(*state);

	assert_int_equal(region_at(process, 0)->passes, 256);
	assert_int_equal(region_at(process, 0)->peak_bytes.min, 8);
	assert_int_equal(process->region_sites->len, 1);
	assert_int_equal(g_array_index(process->region_sites, struct region_site, 0).allocations,
			 1);
}

static void test_names_past_the_limit_share_a_region(void **state)
{
	for (int i = 0; i < 1500; i++) {
		g_autofree char *name = g_strdup_printf("request %d", i);

		begin(*state, 1, name);
		end(*state, 1);
	}

	const struct process *process = export(*state);

	assert_int_equal(process->regions->len, 1025);
	assert_string_equal(region_at(process, 1024)->name, "(other regions)");
	assert_int_equal(region_at(process, 1024)->passes, 1500 - 1024);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_a_lost_mark_drops_only_the_open_passes),
		TEST(test_a_lost_record_costs_only_the_histogram),
		TEST(test_deep_recursion_keeps_the_outer_passes),
		TEST(test_names_past_the_limit_share_a_region),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
