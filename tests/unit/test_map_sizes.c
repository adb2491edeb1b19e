#include "unit.h"

#include "base/units.h"
#include "bpf/layout.h"
#include "engine/bpf/maps/sizes.h"

/* Adds tiers as a heap grows to that many blocks; returns their capacity. */
static uint64_t grow(const struct map_sizes *sizes, uint64_t blocks)
{
	uint64_t capacity = sizes->first_tier;

	for (unsigned tiers = 1; tiers < MAX_TIERS; tiers++)
		capacity += map_sizes_next_tier(sizes, capacity, MIN(blocks, capacity));
	return capacity;
}

static void the_maps_stay_under_any_cap(void **state)
{
	(void)state;
	for (uint64_t cap = MIB; cap < 16 * GIB; cap += cap / 3) {
		for (unsigned variant = 0; variant < 8; variant++) {
			struct map_sizes sizes = { .has_buckets = variant & 1,
						   .hashes_are_lazy = variant & 2 };

			assert_no_error(map_sizes_plan(&sizes, cap, variant & 4));

			const uint64_t capacity = grow(&sizes, UINT32_MAX);

			assert_in_range(sizes.fixed_bytes +
						map_sizes_tier_bytes(&sizes, capacity, capacity),
					cap / 3, cap);
		}
	}
}

static void ten_million_blocks_fit_in_160_bytes_each(void **state)
{
	const uint64_t blocks = 10000000;

	(void)state;
	for (int lazy = 0; lazy < 2; lazy++) {
		struct map_sizes sizes = { .has_buckets = lazy, .hashes_are_lazy = lazy };

		assert_no_error(map_sizes_plan(&sizes, 4 * GIB, true));

		const uint64_t capacity = grow(&sizes, blocks);

		assert_true(capacity > blocks);
		assert_true(sizes.fixed_bytes + map_sizes_tier_bytes(&sizes, capacity, blocks) <=
			    160 * blocks);
	}
}

static void every_size_has_the_bin_that_holds_it(void **state)
{
	(void)state;
	assert_int_equal(size_bin(1179648), 145);
	assert_int_equal(size_bin(UINT64_MAX), SIZE_BINS - 1);
	for (uint32_t bin = 1; bin < SIZE_BINS; bin++) {
		assert_int_equal(size_bin(bin_floor(bin)), bin);
		assert_int_equal(size_bin(bin_floor(bin) - 1), bin - 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_maps_stay_under_any_cap),
		cmocka_unit_test(ten_million_blocks_fit_in_160_bytes_each),
		cmocka_unit_test(every_size_has_the_bin_that_holds_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
