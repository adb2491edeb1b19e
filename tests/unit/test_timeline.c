#include "unit.h"

#include "base/clock.h"
#include "trace/timeline.h"

static void a_long_trace_keeps_its_counts_in_few_even_samples(void **state)
{
	enum {
		SAMPLES = 100000
	};
	AUTO(profile) *profile = profile_new();
	struct process *process = profile_add_process(profile);
	struct timeline_mark mark = { 0 };
	uint64_t allocations = 0;
	uint64_t previous_ns = 0;

	(void)state;
	for (uint64_t i = 1; i <= SAMPLES; i++) {
		process->totals.allocations += i % 7;
		process->totals.live_bytes = i;
		timeline_add(process, &mark, i * NS_PER_S, NOT_MEASURED, NOT_MEASURED);
	}
	assert_in_range(process->timeline->len, 256, 1024);
	for (guint i = 0; i < process->timeline->len; i++) {
		const struct timeline_sample *sample =
			&g_array_index(process->timeline, struct timeline_sample, i);

		assert_in_range(sample->time_ns - previous_ns, 1, SAMPLES / 128 * NS_PER_S);
		assert_int_equal(sample->live_bytes * NS_PER_S, sample->time_ns);
		assert_false(is_measured(sample->given_back_bytes));
		allocations += sample->allocations;
		previous_ns = sample->time_ns;
	}
	assert_int_equal(previous_ns, SAMPLES * NS_PER_S);
	assert_int_equal(allocations, process->totals.allocations);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_long_trace_keeps_its_counts_in_few_even_samples),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
