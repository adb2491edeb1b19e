#include "unit.h"

#include "base/clock.h"
#include "eventlog/decode.h"
#include "eventlog/feed.h"

struct fixture {
	struct profile *profile;
	struct process *process;
	struct event_feed *feed;
	GString *told;
};

static void take_event(struct record_origin origin G_GNUC_UNUSED, const struct payload *payload,
		       void *context)
{
	assert_true(payload_describe(payload->bytes, payload->size, true, context));
	g_string_append_c(context, '\n');
}

static int set_up(void **state)
{
	struct fixture *fixture = *state = g_new(struct fixture, 1);

	fixture->profile = profile_new();
	fixture->process = profile_add_process(fixture->profile);
	fixture->process->pid = 7;
	fixture->process->name = fixture->process->command = "app";
	fixture->told = g_string_new(NULL);
	fixture->feed =
		event_feed_new((struct event_sink){ .take = take_event, .context = fixture->told });
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *fixture = *state;

	event_feed_free(fixture->feed);
	profile_free(fixture->profile);
	g_string_free(fixture->told, TRUE);
	g_free(fixture);
	return 0;
}

static struct timeline_sample *add_sample(struct process *process, uint64_t ms,
					  uint64_t allocations)
{
	const struct timeline_sample sample = { .time_ns = ms * NS_PER_MS,
						.allocations = allocations };

	g_array_append_val(process->timeline, sample);
	return &g_array_index(process->timeline, struct timeline_sample,
			      process->timeline->len - 1);
}

static void assert_events(struct fixture *fixture, const char *expected)
{
	g_string_truncate(fixture->told, 0);
	event_feed_advance(fixture->feed, fixture->profile, fixture->profile->processes);
	assert_string_equal(fixture->told->str, expected);
}

static void each_figure_reaches_its_field(void **state)
{
	struct fixture *fixture = *state;

	*add_sample(fixture->process, 0, 0) = (struct timeline_sample){
		.time_ns = 100 * NS_PER_MS,
		.allocations = 1,
		.allocated_bytes = 2,
		.frees = 3,
		.freed_bytes = 4,
		.live_blocks = 5,
		.live_bytes = 6,
		.given_back_calls = figure_of(2),
		.given_back_bytes = figure_of(8192),
		.ledger = { .heap_in_use = figure_of(30), .heap_free = figure_of(40) },
	};
	assert_events(fixture, "[1740001] [7,app,100,1,2,3,4,5,6,70,0]\n[1740002] [7,2,8192]\n");
	assert_events(fixture, "");
}

static void nothing_is_told_twice_after_samples_merge(void **state)
{
	struct fixture *fixture = *state;

	add_sample(fixture->process, 100, 10);
	assert_events(fixture, "[1740001] [7,app,100,10,0,0,0,0,0,-1,0]\n");
	g_array_set_size(fixture->process->timeline, 0);
	add_sample(fixture->process, 250, 10 + 5);
	assert_events(fixture, "[1740001] [7,app,150,5,0,0,0,0,0,-1,0]\n");
}

static void processes_and_waits_are_told_in_order(void **state)
{
	struct fixture *fixture = *state;
	struct process *child = profile_add_process(fixture->profile);
	const struct thread_totals thread = { .tid = 9, .name = "worker" };
	const struct wait_sample wait = { .time_ns = 150 * NS_PER_MS,
					  .wait_ns = 250 * NS_PER_US,
					  .size = NOT_MEASURED,
					  .tid = 9,
					  .action = CALL_FREE,
					  .percent = 50 };

	child->pid = 8;
	child->name = "child";
	child->start_ns = 40 * NS_PER_MS;
	g_array_append_val(child->threads, thread);
	g_array_append_val(child->lock_waits.samples, wait);
	add_sample(fixture->process, 200, 1);
	add_sample(child, 100, 2);
	assert_events(fixture, "[1740001] [8,child,60,2,0,0,0,0,0,-1,0]\n"
			       "[1740003] [8,9,worker,free,250,-1,,50]\n"
			       "[1740001] [7,app,200,1,0,0,0,0,0,-1,0]\n");
	assert_events(fixture, "");
}

static void an_unmeasured_sample_does_not_spoil_the_next(void **state)
{
	struct fixture *fixture = *state;

	add_sample(fixture->process, 1, 0)->given_back_calls = NOT_MEASURED;
	assert_events(fixture, "[1740001] [7,app,1,0,0,0,0,0,0,-1,0]\n");
	add_sample(fixture->process, 2, 0)->given_back_calls = figure_of(3);
	assert_events(fixture, "[1740001] [7,app,1,0,0,0,0,0,0,-1,0]\n[1740002] [7,3,0]\n");
}

static void lost_calls_are_told_once(void **state)
{
	struct fixture *fixture = *state;

	fixture->profile->losses[LOSS_TABLE_FULL] = 33;
	assert_events(fixture, "");
	add_sample(fixture->process, 1, 0);
	add_sample(fixture->process, 2, 0);
	assert_events(fixture, "[1740001] [7,app,1,0,0,0,0,0,0,-1,-1]\n"
			       "[1740001] [7,app,1,0,0,0,0,0,0,-1,33]\n");
	add_sample(fixture->process, 3, 0);
	assert_events(fixture, "[1740001] [7,app,1,0,0,0,0,0,0,-1,0]\n");
}

#define WITH_FIXTURE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_FIXTURE(each_figure_reaches_its_field),
		WITH_FIXTURE(nothing_is_told_twice_after_samples_merge),
		WITH_FIXTURE(processes_and_waits_are_told_in_order),
		WITH_FIXTURE(an_unmeasured_sample_does_not_spoil_the_next),
		WITH_FIXTURE(lost_calls_are_told_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
