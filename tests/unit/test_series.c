#include "trace/series.h"

#include "base/clock.h"
#include "base/units.h"
#include "unit.h"

#define STEP_NS (100 * NS_PER_MS)
#define STEPS_PER_MINUTE 600

typedef uint64_t shape(unsigned step, unsigned steps);

static struct figure rate_of(shape *mebibytes, unsigned steps)
{
	struct series series = { 0 };

	for (unsigned step = 0; step <= steps; step++)
		series_add(&series, step * STEP_NS, figure_of(mebibytes(step, steps) * MIB));
	return series_rate(&series, MIB);
}

static uint64_t leak(unsigned step, G_GNUC_UNUSED unsigned steps)
{
	return step;
}

static uint64_t late_leak(unsigned step, unsigned steps)
{
	return MAX(step, steps * 2 / 5);
}

static uint64_t filling(unsigned step, unsigned steps)
{
	return MIN(step, steps * 3 / 5);
}

static uint64_t one_step(unsigned step, unsigned steps)
{
	return step > steps * 3 / 4 ? 100 : 0;
}

static uint64_t two_teeth(unsigned step, unsigned steps)
{
	return step % (steps / 2 + 1);
}

static void only_a_rise_that_goes_on_has_a_rate(G_GNUC_UNUSED void **state)
{
	for (unsigned steps = 60; steps < 100000; steps += steps / 3) {
		assert_int_equal(figure_or_zero(rate_of(leak, steps)), STEPS_PER_MINUTE * MIB);
		assert_in_range(figure_or_zero(rate_of(late_leak, steps)) / MIB,
				STEPS_PER_MINUTE / 2, STEPS_PER_MINUTE);
		assert_int_equal(figure_or(rate_of(filling, steps), 1), 0);
		assert_int_equal(figure_or(rate_of(one_step, steps), 1), 0);
		assert_int_equal(figure_or(rate_of(two_teeth, steps), 1), 0);
	}
}

static void a_short_series_has_no_rate(G_GNUC_UNUSED void **state)
{
	assert_false(is_measured(rate_of(leak, 10)));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_rise_that_goes_on_has_a_rate),
		cmocka_unit_test(a_short_series_has_no_rate),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
