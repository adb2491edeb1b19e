#include "unit.h"

#include "base/clock.h"
#include "base/flat_table.h"
#include "simulation.h"

enum {
	SITES = 7,
	THREADS = 3,
	SLOTS = 300,
};

/* The definitions, worked out the slow way. */
struct model {
	struct {
		struct simulated_block block;
		stack_id stack;
		uint64_t time_ns;
		uint32_t tid;
	} slots[SLOTS];
	uint64_t latest[THREADS];
	struct site sites[SITES + 1];
	uint64_t peak_ns;
};

static void model_free(struct model *model, struct simulation *simulation, unsigned slot)
{
	const struct simulated_block block = model->slots[slot].block;
	struct site *site = &model->sites[model->slots[slot].stack];

	simulate_free(simulation, block);
	site->live_blocks--;
	site->live_bytes -= block.size;
	site->temporary = figure_of(figure_or_zero(site->temporary) +
				    (model->latest[model->slots[slot].tid] == block.address));
	histogram_add(&site->lifetimes, size_bin(simulation->now_ns - model->slots[slot].time_ns),
		      1);
	model->slots[slot].block.address = 0;
}

static void model_malloc(struct model *model, struct simulation *simulation, unsigned slot)
{
	const stack_id stack = g_rand_int_range(simulation->random, 1, SITES + 1);
	const uint64_t size = g_rand_int_range(simulation->random, 0, 1 << 2 * stack);
	const uint64_t peak_before = simulation->process->totals.peak_bytes;
	struct site *site = &model->sites[stack];

	model->slots[slot].block = simulate_malloc(simulation, stack, size);
	model->slots[slot].stack = stack;
	model->slots[slot].time_ns = simulation->now_ns;
	model->slots[slot].tid = simulation->tid;
	model->latest[simulation->tid] = model->slots[slot].block.address;
	site->allocations++;
	site->allocated_bytes += size;
	site->live_blocks++;
	site->live_bytes += size;
	histogram_add(&site->sizes, size_bin(size), 1);
	if (simulation->process->totals.peak_bytes == peak_before)
		return;
	model->peak_ns = simulation->now_ns;
	for (unsigned i = 1; i <= SITES; i++)
		model->sites[i].bytes_at_peak = figure_of(model->sites[i].live_bytes);
}

static void assert_same_histogram(const struct histogram *found, struct histogram *expected)
{
	assert_int_equal(found->length, expected->length);
	for (uint32_t i = 0; i < found->length; i++) {
		assert_int_equal(found->bins[i].bin, expected->bins[i].bin);
		assert_int_equal(found->bins[i].count, expected->bins[i].count);
	}
	histogram_clear(expected);
}

static void assert_same_site(const struct site *found, struct site *expected)
{
	assert_int_equal(found->allocations, expected->allocations);
	assert_int_equal(found->allocated_bytes, expected->allocated_bytes);
	assert_int_equal(found->live_blocks, expected->live_blocks);
	assert_int_equal(found->live_bytes, expected->live_bytes);
	assert_int_equal(figure_or(found->bytes_at_peak, UNMEASURED),
			 figure_or_zero(expected->bytes_at_peak));
	assert_int_equal(figure_or(found->temporary, UNMEASURED),
			 figure_or_zero(expected->temporary));
	assert_same_histogram(&found->sizes, &expected->sizes);
	assert_same_histogram(&found->lifetimes, &expected->lifetimes);
}

static void sites_match_a_model(G_GNUC_UNUSED void **state)
{
	for (uint32_t seed = 1; seed <= 20; seed++) {
		struct simulation simulation = simulation_start(ORIGIN_EXEC, 0, seed);
		struct model model = { 0 };

		for (unsigned step = 0; step < 10000; step++) {
			const unsigned slot =
				g_rand_int_range(simulation.random, 0, 15 * (gint32)seed);

			simulation.now_ns += g_rand_int_range(simulation.random, 0, NS_PER_MS);
			simulation.tid = g_rand_int_range(simulation.random, 0, THREADS);
			if (model.slots[slot].block.address)
				model_free(&model, &simulation, slot);
			else
				model_malloc(&model, &simulation, slot);
		}
		simulation_export(&simulation);
		assert_int_equal(simulation.process->sites->len, SITES);
		assert_int_equal(figure_or(simulation.process->peak_ns, UNMEASURED), model.peak_ns);
		for (stack_id stack = 1; stack <= SITES; stack++)
			assert_same_site(simulated_site(&simulation, stack), &model.sites[stack]);
		simulation_clear(&simulation);
	}
}

static void serials_tell_blocks_at_one_address_apart(G_GNUC_UNUSED void **state)
{
	struct stack_budget budget = { .bytes_left = INT64_MAX };
	const struct process process = { 0 };
	struct site_table *table = site_table_new(&process, 0, &budget);
	const struct stack_ref stack = stack_ref_of(1, true);
	const uint64_t tagged = UINT64_C(0xb400007000001000);
	const struct block_event old = { .address = tagged, .size = 10, .serial = 0xb400 };
	const struct block_event young = { .address = tagged, .size = 20, .serial = 7 };

	assert_int_equal(site_table_allocated(table, &old, stack), UNMEASURED);
	assert_int_equal(site_table_allocated(table, &young, stack), UNMEASURED);
	assert_int_equal(site_table_freed(table, &old), 10);
	assert_int_equal(site_table_freed(table, &old), UNMEASURED);
	assert_int_equal(site_table_allocated(table, &young, stack), 20);

	g_autoptr(GArray) live = site_table_live_blocks(table);

	assert_int_equal(live->len, 1);
	assert_int_equal(g_array_index(live, struct known_block, 0).address, tagged << 8 >> 8);
	site_table_free(table);
}

static void what_reached_only_the_totals_has_no_stack(G_GNUC_UNUSED void **state)
{
	struct simulation simulation = simulation_start(ORIGIN_EXEC, 0, 1);

	simulate_malloc(&simulation, 1, 100);
	simulate_malloc(&simulation, NO_STACK, 20);
	simulation.is_losing_records = true;
	simulate_malloc(&simulation, 1, 3);
	site_table_lost_records(simulation.table);
	simulation_export(&simulation);

	assert_int_equal(simulation.process->sites->len, 2);
	assert_int_equal(simulated_site(&simulation, NO_STACK)->allocations, 2);
	assert_int_equal(simulated_site(&simulation, NO_STACK)->live_bytes, 23);
	assert_false(simulated_site(&simulation, NO_STACK)->stack_complete);
	assert_int_equal(figure_or(simulated_site(&simulation, 1)->bytes_at_peak, UNMEASURED),
			 UNMEASURED);
	assert_int_equal(figure_or(simulated_site(&simulation, 1)->temporary, UNMEASURED),
			 UNMEASURED);
	simulation_clear(&simulation);
}

static void bytes_at_the_peak_add_up_to_the_counted_peak(G_GNUC_UNUSED void **state)
{
	struct simulation simulation = simulation_start(ORIGIN_EXEC, 0, 1);

	simulate_malloc(&simulation, 1, 1000);
	simulate_malloc(&simulation, 2, 50);
	for (uint64_t counted = 900; counted <= 1100; counted += 50) {
		simulation.process->totals.peak_bytes = counted;
		simulation_export(&simulation);
		assert_int_equal(
			figure_or(simulated_site(&simulation, 1)->bytes_at_peak, UNMEASURED) +
				figure_or(simulated_site(&simulation, 2)->bytes_at_peak,
					  UNMEASURED),
			counted);
	}
	simulation_clear(&simulation);
}

/* Even for sites of one block each, where rounding a weight could tell. */
static void estimates_are_unbiased(G_GNUC_UNUSED void **state)
{
	static const uint64_t sizes[] = { 100, 3000, 4096, 10000, 1000000 };
	const unsigned count = 100000;

	for (unsigned i = 0; i < 2 * G_N_ELEMENTS(sizes); i++) {
		struct simulation simulation = simulation_start(ORIGIN_EXEC, 4096, i);
		const uint64_t size = sizes[i / 2];
		uint64_t blocks = 0, bytes = 0;

		for (unsigned n = 0; n < count; n++)
			simulate_malloc(&simulation, 1 + i % 2 * n, size);
		simulation_export(&simulation);
		for (guint n = 0; n < simulation.process->sites->len; n++) {
			const struct site *site =
				&g_array_index(simulation.process->sites, struct site, n);

			blocks += site->live_blocks;
			bytes += site->live_bytes;
		}

		const unsigned margin = size == 100 ? count / 16 : count / 100;

		assert_in_range(blocks, count - margin, count + margin);
		assert_int_equal(bytes, blocks * size);
		simulation_clear(&simulation);
	}
}

static void memory_does_not_follow_time_or_threads(G_GNUC_UNUSED void **state)
{
	struct simulation simulation = simulation_start(ORIGIN_EXEC, 0, 1);
	uint64_t early = 0;

	for (unsigned i = 0; i < 200000; i++) {
		simulation.now_ns += NS_PER_S;
		simulation.tid++;
		simulate_free(&simulation, simulate_malloc(&simulation, 1 + i % 5, i % 100));
		if (i == 1000)
			early = site_table_memory_bytes(simulation.table);
	}
	assert_int_equal(site_table_memory_bytes(simulation.table), early);
	simulation_clear(&simulation);
}

static void a_flat_table_matches_glib(G_GNUC_UNUSED void **state)
{
	struct pair {
		uint64_t key, value;
	};
	struct flat_table table = { 0 };
	g_autoptr(GHashTable) model = g_hash_table_new(NULL, NULL);
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	size_t visited = 0;

	for (uint64_t step = 1; step < 100000; step++) {
		const uint64_t key = g_rand_int_range(random, 1, 2 + step / 20);
		struct pair *pair = FLAT_FIND(&table, struct pair, key);

		assert_int_equal(pair ? pair->value : 0, GPOINTER_TO_SIZE(g_hash_table_lookup(
								 model, GSIZE_TO_POINTER(key))));
		if (g_hash_table_remove(model, GSIZE_TO_POINTER(key))) {
			FLAT_REMOVE(&table, pair);
		} else {
			FLAT_ENSURE(&table, struct pair, key)->value += step;
			g_hash_table_insert(model, GSIZE_TO_POINTER(key), GSIZE_TO_POINTER(step));
		}
	}
	FLAT_EACH(&table, struct pair, pair)
		visited++;
	assert_int_equal(visited, g_hash_table_size(model));
	flat_clear(&table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sites_match_a_model),
		cmocka_unit_test(serials_tell_blocks_at_one_address_apart),
		cmocka_unit_test(what_reached_only_the_totals_has_no_stack),
		cmocka_unit_test(bytes_at_the_peak_add_up_to_the_counted_peak),
		cmocka_unit_test(estimates_are_unbiased),
		cmocka_unit_test(memory_does_not_follow_time_or_threads),
		cmocka_unit_test(a_flat_table_matches_glib),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
