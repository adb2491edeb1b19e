#include "unit.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "heap/growth/process_verdict.h"
#include "heap/sites/site_state.h"
#include "profile/names.h"
#include "simulation.h"

enum {
	TICKS = 2000,
	BLOCK_BYTES = 200,
};

/* How many blocks a site holds at a time from 0 to 1. */
struct shape {
	const char *name;
	enum {
		RAMP,	  /* from time a to time b */
		STEPS,	  /* a of them, the first after b of a step */
		SAWTOOTH, /* a teeth, the first cut by b */
		WARM_UP,  /* a fills of the leak by time b, then the leak */
		DOUBLING, /* as it needs to hold a leak of a */
		APPROACH, /* to a limit, with the time constant a */
		WAVES,	  /* a of them, on a leak of b times their height */
	} kind;
	enum trend trend;
	double a, b;
};

static const struct shape shapes[] = {
	{ "steady leak", RAMP, TREND_GROWING, 0, 1 },
	{ "leak that starts late", RAMP, TREND_GROWING, 0.5, 1 },
	{ "rise that has just stopped", RAMP, TREND_UNKNOWN, 0, 0.85 },
	{ "leak after a warm-up", WARM_UP, TREND_GROWING, 10, 0.15 },
	{ "three steps", STEPS, TREND_GROWING, 3, 0.5 },
	{ "four steps", STEPS, TREND_GROWING, 4, 0.1 },
	{ "five steps", STEPS, TREND_GROWING, 5, 0 },
	{ "five late steps", STEPS, TREND_GROWING, 5, 0.9 },
	{ "twelve steps", STEPS, TREND_GROWING, 12, 0.5 },
	{ "leak under waves", WAVES, TREND_GROWING, 9, 6 },
	{ "leak under tall, quick waves", WAVES, TREND_GROWING, 200, 0.5 },
	{ "buffer that has just doubled", DOUBLING, TREND_GROWING, 1.1, 0 },
	{ "buffer that is about to double", DOUBLING, TREND_GROWING, 0.99, 0 },
	{ "cache that fills at once", RAMP, TREND_LEVEL, 0, 0.01 },
	{ "cache that fills late", RAMP, TREND_UNKNOWN, 0.8, 0.9 },
	{ "cache that fills by a third", RAMP, TREND_LEVEL, 0, 0.33 },
	{ "cache that fills slowly", RAMP, TREND_LEVEL, 0, 0.6 },
	{ "cache that fills in the middle", RAMP, TREND_LEVEL, 0.3, 0.65 },
	{ "cache of random keys", APPROACH, TREND_UNKNOWN, 0.25, 0 },
	{ "cache of random keys that is all but full", APPROACH, TREND_LEVEL, 0.07, 0 },
	{ "two steps", STEPS, TREND_UNKNOWN, 2, 0.5 },
	{ "two teeth", SAWTOOTH, TREND_LEVEL, 1.95, 0 },
	{ "a cut tooth and a whole one", SAWTOOTH, TREND_UNKNOWN, 1.2, 0.7 },
	{ "five teeth", SAWTOOTH, TREND_LEVEL, 4.9, 0 },
	{ "teeth in step with the windows", SAWTOOTH, TREND_LEVEL, 50.9, 0 },
	{ "waves", WAVES, TREND_LEVEL, 2.2, 0 },
};

static double height(const struct shape *shape, double time)
{
	switch (shape->kind) {
	case RAMP:
		return CLAMP((time - shape->a) / (shape->b - shape->a), 0, 1);
	case STEPS:
		return floor(time * shape->a + 1 - shape->b) / shape->a;
	case SAWTOOTH:
		return fmod(time * shape->a + shape->b, 1);
	case WARM_UP:
		return shape->a * MIN(time / shape->b, 1) + time;
	case DOUBLING:
		return exp2(ceil(log2(MAX(time * shape->a, 0.01))));
	case APPROACH:
		return 1 - exp(-time / shape->a);
	default:
		return (1 + sin(time * shape->a * 2 * M_PI)) / 2 + shape->b * time;
	}
}

static void play(struct simulation *simulation, const struct shape *shape, uint64_t duration_ns)
{
	g_autoptr(GArray) held = g_array_new(FALSE, FALSE, sizeof(struct simulated_block));

	for (unsigned tick = 0; tick < TICKS; tick++) {
		const guint wanted = 300 * height(shape, (double)tick / TICKS);

		simulation->now_ns = duration_ns / TICKS * tick;
		simulate_free(simulation, simulate_malloc(simulation, 2, 1));
		while (held->len < wanted) {
			const struct simulated_block block =
				simulate_malloc(simulation, 1, BLOCK_BYTES);

			g_array_append_val(held, block);
		}
		for (guint i = wanted; i < held->len; i++)
			simulate_free(simulation, g_array_index(held, struct simulated_block, i));
		g_array_set_size(held, wanted);
	}
	simulation_export(simulation);
}

static void shapes_are_told_apart_at_any_scale(G_GNUC_UNUSED void **state)
{
	static const uint64_t seconds[] = { 3, 5, 7, 30, 600, 5 * 24 * 3600 };
	unsigned wrong = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++) {
		for (size_t j = 0; j < G_N_ELEMENTS(seconds); j++) {
			struct simulation simulation = simulation_start(ORIGIN_EXEC, 0, 1);

			play(&simulation, &shapes[i], seconds[j] * NS_PER_S);
			if (simulated_site(&simulation, 1)->trend != shapes[i].trend) {
				print_error("%s, in %" PRIu64 " s: %s\n", shapes[i].name,
					    seconds[j],
					    trend_name(simulated_site(&simulation, 1)->trend));
				wrong++;
			}
			assert_int_equal(simulated_site(&simulation, 2)->trend, TREND_LEVEL);
			simulation_clear(&simulation);
		}
	}
	assert_int_equal(wrong, 0);
}

static void the_rate_is_per_minute_and_needs_time(G_GNUC_UNUSED void **state)
{
	struct simulation brief = simulation_start(ORIGIN_EXEC, 0, 1);
	struct simulation minute = simulation_start(ORIGIN_EXEC, 0, 1);

	play(&brief, &shapes[0], NS_PER_S);
	play(&minute, &shapes[0], 60 * NS_PER_S);
	assert_int_equal(simulated_site(&brief, 1)->trend, TREND_UNKNOWN);
	assert_in_range(simulated_site(&minute, 1)->growth_bytes_per_minute, 285 * BLOCK_BYTES,
			315 * BLOCK_BYTES);
	simulation_clear(&brief);
	simulation_clear(&minute);
}

static void a_buffer_that_realloc_grows_is_growing(G_GNUC_UNUSED void **state)
{
	struct simulation simulation = simulation_start(ORIGIN_EXEC, 0, 1);
	struct simulated_block buffer = simulate_malloc(&simulation, 1, 100);

	for (; simulation.now_ns < 5 * NS_PER_S; simulation.now_ns += 7 * NS_PER_MS) {
		simulate_free(&simulation, buffer);
		buffer = simulate_malloc(&simulation, 1, buffer.size + 100);
	}
	simulation_export(&simulation);
	assert_int_equal(simulated_site(&simulation, 1)->trend, TREND_GROWING);
	simulation_clear(&simulation);
}

static enum trend trend_of_steps(unsigned steps, uint64_t bytes)
{
	struct simulation simulation = simulation_start(ORIGIN_EXEC, 0, 1);

	for (unsigned i = 0; i < steps; i++, simulation.now_ns += 5 * NS_PER_S / steps)
		simulate_malloc(&simulation, 1, bytes);
	simulation_export(&simulation);

	const enum trend trend = simulated_site(&simulation, 1)->trend;

	simulation_clear(&simulation);
	return trend;
}

static void even_steps_grow_whatever_their_size(G_GNUC_UNUSED void **state)
{
	assert_int_equal(trend_of_steps(2, 200), TREND_LEVEL);
	assert_int_equal(trend_of_steps(10, 200), TREND_GROWING);
	assert_int_equal(trend_of_steps(50, 32), TREND_GROWING);
	assert_int_equal(trend_of_steps(4, 100000), TREND_GROWING);
}

static unsigned growing_of_100_uneven_leaks(unsigned mean_ticks, uint64_t max_bytes)
{
	unsigned flagged = 0;

	for (uint32_t seed = 0; seed < 100; seed++) {
		struct simulation simulation = simulation_start(ORIGIN_EXEC, 0, seed);

		simulate_malloc(&simulation, 1, 1);
		for (; simulation.now_ns < 5 * NS_PER_S; simulation.now_ns += 10 * NS_PER_MS)
			if (g_rand_int_range(simulation.random, 0, mean_ticks) == 0)
				simulate_malloc(&simulation, 1,
						g_rand_int_range(simulation.random, 1, max_bytes));
		simulation_export(&simulation);
		flagged += simulated_site(&simulation, 1)->trend == TREND_GROWING;
		simulation_clear(&simulation);
	}
	return flagged;
}

static void an_uneven_leak_grows_and_a_few_stray_blocks_do_not(G_GNUC_UNUSED void **state)
{
	assert_in_range(growing_of_100_uneven_leaks(10, 4000), 98, 100);
	assert_in_range(growing_of_100_uneven_leaks(170, 200), 0, 10);
}

/* The requests in flight at a server come and go at random, and stay near a mean. */
static void random_load_is_seldom_growing(G_GNUC_UNUSED void **state)
{
	unsigned flagged = 0;

	for (uint32_t seed = 0; seed < 300; seed++) {
		struct simulation simulation = simulation_start(ORIGIN_EXEC, 0, seed);
		struct simulated_block slots[40] = { 0 };

		for (; simulation.now_ns < 5 * NS_PER_S; simulation.now_ns += 10 * NS_PER_MS) {
			struct simulated_block *slot =
				&slots[g_rand_int_range(simulation.random, 0, 40)];

			if (slot->address)
				simulate_free(&simulation, *slot);
			*slot = slot->address ? (struct simulated_block){ 0 }
					      : simulate_malloc(&simulation, 1, 1000);
		}
		simulation_export(&simulation);
		flagged += simulated_site(&simulation, 1)->trend == TREND_GROWING;
		simulation_clear(&simulation);
	}
	assert_in_range(flagged, 0, 2);
}

struct cache {
	enum allocator allocator;
	uint64_t sample_bytes;
	unsigned entries;
	unsigned min_size, max_size;
	unsigned leak_size;
	unsigned room; /* for entries, before it must evict */
};

enum {
	CACHE_SITE = 1,
	LEAK_SITE,
	REPLACEMENTS = 50000,
	LEAKS = 1000,
};

static struct simulation turn_over(const struct cache *cache)
{
	struct simulation simulation = simulation_start(ORIGIN_ATTACH, cache->sample_bytes, 1);
	g_autofree struct simulated_block *entries = g_new0(struct simulated_block, cache->entries);

	simulation.process->allocator = cache->allocator;
	for (unsigned i = 0; i < cache->entries + REPLACEMENTS; i++) {
		const uint64_t size =
			g_rand_int_range(simulation.random, cache->min_size, cache->max_size + 1);
		struct simulated_block *entry = &entries[i % cache->entries];

		if (i < cache->entries) {
			*entry = simulate_old_block(&simulation, size);
			continue;
		}
		if (i % (REPLACEMENTS / 20) == 1)
			simulation_count(&simulation);
		simulation.now_ns += 5 * NS_PER_S / REPLACEMENTS;
		if (i >= cache->entries + cache->room)
			simulate_free(&simulation, *entry);
		*entry = simulate_malloc(&simulation, CACHE_SITE, size);
		if (i % (REPLACEMENTS / LEAKS) == 0)
			simulate_malloc(&simulation, LEAK_SITE, cache->leak_size);
	}
	simulation_export(&simulation);
	return simulation;
}

static void a_small_leak_shows_beside_a_cache_that_turns_over(G_GNUC_UNUSED void **state)
{
	static const struct cache caches[] = {
		{ ALLOCATOR_GLIBC, 0, 100000, 1000, 1000, 100, 0 },
		{ ALLOCATOR_GLIBC, 0, 100000, 200000, 200000, 100, 0 },
		{ ALLOCATOR_GLIBC, 0, 100000, 100, 100, 100, 0 },
		{ ALLOCATOR_GLIBC, 0, 20000, 100, 100, 100, 0 },
		{ ALLOCATOR_GLIBC, 0, 100000, 16, 4000, 300, 0 },
		{ ALLOCATOR_GLIBC, 8192, 100000, 1000, 1000, 500, 0 },
		{ ALLOCATOR_JEMALLOC, 0, 100000, 200, 200, 300, 0 },
		{ ALLOCATOR_JEMALLOC, 0, 100000, 16, 4000, 300, 0 },
		{ ALLOCATOR_TCMALLOC, 0, 100000, 16, 4000, 300, 0 },
		{ ALLOCATOR_TCMALLOC, 0, 30000, 200, 200, 300, 0 },
		{ ALLOCATOR_TCMALLOC, 0, 100000, 200, 200, 300, 20000 },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(caches); i++) {
		const struct cache *cache = &caches[i];
		struct simulation simulation = turn_over(cache);
		const int64_t net =
			signed_figure_or(simulation.process->net_growth_bytes, UNMEASURED_SIGNED);

		assert_int_equal(simulated_site(&simulation, LEAK_SITE)->trend, TREND_GROWING);
		assert_int_equal(simulated_site(&simulation, CACHE_SITE)->trend,
				 cache->entries > REPLACEMENTS ? TREND_TURNOVER : TREND_LEVEL);
		if (cache->allocator == ALLOCATOR_TCMALLOC)
			assert_true(net == UNMEASURED_SIGNED);
		else if (cache->min_size == cache->max_size)
			assert_in_range(net, LEAKS * cache->leak_size * 0.98,
					LEAKS * cache->leak_size * 1.02);
		simulation_clear(&simulation);
	}
}

static void old_frees_of_hidden_sizes_need_a_reader(G_GNUC_UNUSED void **state)
{
	for (unsigned has_reader = 0; has_reader < 2; has_reader++) {
		struct simulation simulation = simulation_start(ORIGIN_ATTACH, 0, 1);

		simulation.process->allocator = ALLOCATOR_TCMALLOC;
		for (unsigned i = 0; i < 5000; i++)
			simulate_old_block(&simulation, 100);
		for (unsigned i = 0; i < 5000; i++, simulation.now_ns += NS_PER_MS) {
			simulate_free(&simulation, (struct simulated_block){ .size = 100 });
			simulate_malloc(&simulation, CACHE_SITE, 100);
			if (i % 10 == 0)
				simulate_malloc(&simulation, LEAK_SITE, 100);
			if (has_reader && i % 250 == 0)
				simulation_count(&simulation);
		}
		simulation_export(&simulation);
		assert_int_equal(simulated_site(&simulation, CACHE_SITE)->trend,
				 has_reader ? TREND_TURNOVER : TREND_UNKNOWN);
		assert_int_equal(simulated_site(&simulation, LEAK_SITE)->trend,
				 has_reader ? TREND_GROWING : TREND_UNKNOWN);
		assert_int_equal(simulation.process->growth.doubt,
				 has_reader ? DOUBT_NONE : DOUBT_OLD_BLOCKS);
		simulation_clear(&simulation);
	}
}

static void a_cache_of_few_uneven_entries_is_not_growing(G_GNUC_UNUSED void **state)
{
	for (uint32_t seed = 0; seed < 50; seed++) {
		struct simulation simulation = simulation_start(ORIGIN_ATTACH, 0, seed);

		for (; simulation.now_ns < 5 * NS_PER_S; simulation.now_ns += 200 * NS_PER_MS) {
			const uint64_t old_size = g_rand_int_range(simulation.random, 5000, 100000);

			simulate_free(&simulation, (struct simulated_block){ .size = old_size });
			simulate_malloc(&simulation, CACHE_SITE,
					g_rand_int_range(simulation.random, 5000, 100000));
			simulate_malloc(&simulation, LEAK_SITE, 300000);
		}
		simulation_export(&simulation);
		assert_int_not_equal(simulated_site(&simulation, CACHE_SITE)->trend, TREND_GROWING);
		assert_int_equal(simulated_site(&simulation, LEAK_SITE)->trend, TREND_GROWING);
		simulation_clear(&simulation);
	}
}

static void entries_that_change_size_grow_only_if_that_is_known(G_GNUC_UNUSED void **state)
{
	static const struct change {
		enum allocator allocator;
		uint64_t old_size, new_size;
		enum trend trend;
	} changes[] = {
		{ ALLOCATOR_GLIBC, 1000, 100, TREND_UNKNOWN },
		{ ALLOCATOR_GLIBC, 200, 1000, TREND_GROWING },
		{ ALLOCATOR_JEMALLOC, 1000, 100, TREND_UNKNOWN },
		{ ALLOCATOR_JEMALLOC, 200, 1000, TREND_GROWING },
	};

	for (const struct change *c = changes; c < changes + G_N_ELEMENTS(changes); c++) {
		struct simulation simulation = simulation_start(ORIGIN_ATTACH, 0, 1);

		simulation.process->allocator = c->allocator;
		for (unsigned i = 0; i < 5000; i++, simulation.now_ns += NS_PER_MS) {
			simulate_free(&simulation, (struct simulated_block){ .size = c->old_size });
			simulate_malloc(&simulation, CACHE_SITE, c->new_size);
			if (i % 20 == 0)
				simulate_malloc(&simulation, LEAK_SITE, 300);
		}
		simulation_export(&simulation);
		assert_int_equal(simulated_site(&simulation, CACHE_SITE)->trend, c->trend);
		assert_int_equal(simulated_site(&simulation, LEAK_SITE)->trend, TREND_GROWING);
		simulation_clear(&simulation);
	}
}

/* A server's cache: several sites share classes, and sizes vary. Returns the sites that grow. */
static unsigned growers_in_a_server(enum allocator allocator, bool leaks, uint32_t seed)
{
	struct simulation simulation = simulation_start(ORIGIN_ATTACH, 0, seed);
	unsigned growers = 0;

	simulation.process->allocator = allocator;
	for (unsigned i = 0; i < 3000; i++, simulation.now_ns += 2 * NS_PER_MS) {
		const uint64_t old_size = exp(g_rand_double_range(simulation.random, 4, 7));
		const uint64_t size = exp(g_rand_double_range(simulation.random, 4, 7));

		simulate_free(&simulation, (struct simulated_block){ .size = old_size });
		simulate_free(&simulation, (struct simulated_block){ .size = 24 });
		simulate_free(&simulation, simulate_malloc(&simulation, 3, 32));
		simulate_malloc(&simulation, size > 110 && size < 130 ? 4 : 5, size);
		simulate_malloc(&simulation, i % 20 ? 6 : 7, 24);
		if (leaks && i % 8 == 0)
			simulate_malloc(&simulation, LEAK_SITE, 120);
	}
	simulation_export(&simulation);
	FOR_EACH(const struct site, site, simulation.process->sites)
		growers |= (site->trend == TREND_GROWING) << site->stack;
	simulation_clear(&simulation);
	return growers;
}

static void chance_in_a_servers_sizes_is_no_growth(G_GNUC_UNUSED void **state)
{
	static const enum allocator allocators[] = { ALLOCATOR_GLIBC, ALLOCATOR_JEMALLOC };
	unsigned found = 0;

	for (uint32_t seed = 0; seed < 30; seed++) {
		const unsigned growers = growers_in_a_server(allocators[seed % 2], true, seed);

		assert_int_equal(growers_in_a_server(allocators[seed % 2], false, seed), 0);
		assert_int_equal(growers & ~(1U << LEAK_SITE), 0);
		found += !!growers;
	}
	/* Now and then, chance makes the leak's class look like a cache that is nearly full. */
	assert_in_range(found, 29, 30);
}

static void a_late_burst_of_old_frees_hides_no_leak(G_GNUC_UNUSED void **state)
{
	struct simulation simulation = simulation_start(ORIGIN_ATTACH, 0, 1);

	for (unsigned i = 0; i < 500; i++, simulation.now_ns += 10 * NS_PER_MS) {
		simulate_malloc(&simulation, LEAK_SITE, 100);
		if (i >= 480)
			simulate_free(&simulation, (struct simulated_block){ .size = 100 });
	}
	simulation_export(&simulation);
	assert_int_equal(simulated_site(&simulation, LEAK_SITE)->trend, TREND_GROWING);
	simulation_clear(&simulation);
}

static void a_rise_in_lost_blocks_grows_though_it_slows(G_GNUC_UNUSED void **state)
{
	const struct shape slowing = { .kind = APPROACH, .a = 0.6 };

	for (unsigned is_lost = 0; is_lost < 2; is_lost++) {
		struct simulation simulation = simulation_start(ORIGIN_EXEC, 0, 1);
		struct process *process = simulation.process;

		play(&simulation, &slowing, 60 * NS_PER_S);
		FOR_EACH(struct site, site, process->sites)
			site->lost_bytes = figure_of(is_lost * site->live_bytes);
		growth_add_lost_blocks(process);
		assert_int_equal(process->growth.trend, is_lost ? TREND_GROWING : TREND_UNKNOWN);
		assert_int_equal(figure_or_zero(process->growth.bytes_per_minute),
				 simulated_site(&simulation, 1)->growth_bytes_per_minute);
		simulation_clear(&simulation);
	}
}

static void a_month_takes_no_more_memory_than_a_week(G_GNUC_UNUSED void **state)
{
	struct simulation simulation = simulation_start(ORIGIN_ATTACH, 0, 1);
	const struct history *history = &simulation.table->history;
	struct simulated_block slots[500] = { 0 };
	size_t most_cohorts[2] = { 0 };

	for (unsigned minute = 0; minute < 30 * 24 * 60; minute++) {
		const unsigned slot = g_rand_int_range(simulation.random, 0, G_N_ELEMENTS(slots));
		size_t *most = &most_cohorts[minute >= 7 * 24 * 60];

		simulation.now_ns = minute * 60 * NS_PER_S;
		if (slots[slot].address)
			simulate_free(&simulation, slots[slot]);
		slots[slot] = simulate_malloc(&simulation, 1 + slot % 5, 100 << slot % 5);
		if (minute % 10 == 0)
			simulation_count(&simulation);
		*most = MAX(*most, history->cohorts.count);
		assert_in_range(history->class_readings->len, 0, WINDOWS + 1);
	}
	assert_in_range(most_cohorts[1], 1, most_cohorts[0]);
	simulation_clear(&simulation);
}

static bool none_is_live(G_GNUC_UNUSED uint64_t address, G_GNUC_UNUSED uint16_t serial,
			 G_GNUC_UNUSED void *context)
{
	return false;
}

static void lost_frees_are_no_leak(G_GNUC_UNUSED void **state)
{
	struct simulation simulation = simulation_start(ORIGIN_EXEC, 0, 1);

	for (; simulation.now_ns < 5 * NS_PER_S; simulation.now_ns += NS_PER_MS) {
		const struct simulated_block block = simulate_malloc(&simulation, 1, 1000);

		simulation.is_losing_records = true;
		simulate_free(&simulation, block);
		simulation.is_losing_records = false;
	}
	site_table_lost_records(simulation.table);
	simulation_export(&simulation);
	assert_int_equal(simulated_site(&simulation, 1)->trend, TREND_UNKNOWN);

	site_table_reconcile(simulation.table, simulation.now_ns, none_is_live, NULL);
	simulation_export(&simulation);
	assert_int_equal(simulated_site(&simulation, 1)->trend, TREND_LEVEL);
	assert_int_equal(simulated_site(&simulation, 1)->live_bytes, 0);
	simulation_clear(&simulation);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(shapes_are_told_apart_at_any_scale),
		cmocka_unit_test(the_rate_is_per_minute_and_needs_time),
		cmocka_unit_test(a_buffer_that_realloc_grows_is_growing),
		cmocka_unit_test(even_steps_grow_whatever_their_size),
		cmocka_unit_test(an_uneven_leak_grows_and_a_few_stray_blocks_do_not),
		cmocka_unit_test(random_load_is_seldom_growing),
		cmocka_unit_test(a_small_leak_shows_beside_a_cache_that_turns_over),
		cmocka_unit_test(old_frees_of_hidden_sizes_need_a_reader),
		cmocka_unit_test(a_cache_of_few_uneven_entries_is_not_growing),
		cmocka_unit_test(entries_that_change_size_grow_only_if_that_is_known),
		cmocka_unit_test(chance_in_a_servers_sizes_is_no_growth),
		cmocka_unit_test(a_late_burst_of_old_frees_hides_no_leak),
		cmocka_unit_test(a_rise_in_lost_blocks_grows_though_it_slows),
		cmocka_unit_test(a_month_takes_no_more_memory_than_a_week),
		cmocka_unit_test(lost_frees_are_no_leak),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
