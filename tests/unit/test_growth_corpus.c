/*
 * Plays each of growth_shapes.c with random sizes, rates, phases and lengths, as events for the
 * verdict. GROWTH_SEEDS=N plays each N times and prints a row for it. GROWTH_SHAPES=GLOB picks
 * some.
 */
#include "unit.h"

#include <math.h>

#include "base/clock.h"
#include "base/units.h"
#include "growth_shapes.h"
#include "simulation.h"

#define TICKS 400

/* How a shape is traced. */
struct setting {
	const char *name;
	enum origin origin;
	enum allocator allocator;
	bool is_sampled;
	bool misses_old_frees;
	unsigned counts;    /* by the allocator's reader */
	double least_found; /* the share of the leaks that must be called growing */
};

static const struct setting settings[] = {
	{ "run", ORIGIN_EXEC, ALLOCATOR_GLIBC, .least_found = 0.95 },
	{ "attach, glibc", ORIGIN_ATTACH, ALLOCATOR_GLIBC, .least_found = 0.95 },
	{ "attach, jemalloc", ORIGIN_ATTACH, ALLOCATOR_JEMALLOC, .least_found = 0.95 },
	{ "attach, frees without sizes", ORIGIN_ATTACH, ALLOCATOR_TCMALLOC, .counts = 20,
	  .least_found = 0.9 },
	{ "attach, no reader", ORIGIN_ATTACH, ALLOCATOR_TCMALLOC, .least_found = 0.6 },
	{ "run, sampled", ORIGIN_EXEC, ALLOCATOR_JEMALLOC, true, .least_found = 0.8 },
	{ "sampled, no old frees", ORIGIN_ATTACH, ALLOCATOR_GLIBC, true, true, 20, 0.7 },
	{ "the same, counted twice", ORIGIN_ATTACH, ALLOCATOR_JEMALLOC, true, true, 2, 0.6 },
};

struct actor {
	const struct role *role;
	stack_id site;
	double blocks, x, turns, phase, start;
	uint64_t size;
	double state;
	double due; /* replacements */
	GArray *held;
	guint oldest;	     /* the blocks before this one have been freed */
	double leaked_bytes; /* within the trace */
};

struct play {
	struct simulation simulation;
	double time; /* negative before an attach */
	struct actor actors[MAX_ACTORS];
};

static double between(struct play *play, double low, double high)
{
	return low + (high - low) * g_rand_double(play->simulation.random);
}

static double normal(struct play *play)
{
	return sqrt(-2 * log(between(play, 1e-9, 1))) * cos(between(play, 0, 2 * M_PI));
}

static double share_wanted(struct play *play, struct actor *actor)
{
	const double time = play->time, x = actor->x, since = MAX(time, 0);

	switch (actor->role->course) {
	case FILLS:
		return MIN(since / x, 1);
	case NEARS:
		return 1 - exp(-since / x);
	case SAWTOOTH:
		return fmod((time + 1) / x + actor->phase, 1);
	case WAVES:
		return 1 + sin((time / x + actor->phase) * 2 * M_PI);
	case BURST:
		return time > actor->phase * 0.6 && time < actor->phase * 0.6 + x;
	case WANDERS:
		actor->state += sqrt(2 / x / TICKS) * normal(play) - actor->state / x / TICKS;
		return MAX(1 + actor->state / 3, 0);
	case RECORDS:
		return actor->state = fmax(actor->state, time < 0 ? 0 : 1 + normal(play) / 3);
	case STEP:
		return time > x;
	case DRAINS:
		return 1 - since / 2;
	case DRAWN:
	case DRAWN_LEAK:
		return actor->role->draw(since, x, actor->phase);
	case STEADY:
		return MAX(since - x, 0);
	case RANDOM:
		for (unsigned i = 0; i < 8 && time >= 0; i++)
			actor->state += between(play, 0, 8 * TICKS) < actor->blocks;
		return actor->state / actor->blocks;
	case BATCHES:
		return floor(since / x + actor->phase) * x;
	default:
		return 1;
	}
}

static stack_id stack_for(struct play *play, const struct actor *actor, bool replaces)
{
	struct stack_table *stacks = play->simulation.stacks;
	uint32_t caller;

	switch (actor->role->caller) {
	case FIRST_SITE:
		return play->actors[0].site;
	case REFILLS:
	case RESIZES:
		return actor->site + replaces;
	case DROPPED:
		return replaces && play->time > 0.1 ? actor->site : NO_STACK;
	case SPREAD:
	case TIERS:
		caller = actor->role->caller == TIERS ? 3 * play->time : between(play, 0, 900);
		return stack_table_callee(stacks, 100 + caller, actor->site);
	default:
		return actor->site;
	}
}

static uint64_t size_for(struct play *play, const struct actor *actor, bool replaces)
{
	if (actor->role->caller == RESIZES && replaces && play->time >= 0)
		return actor->size * (0.4 + actor->phase / 2);
	if (actor->role->course == SWELLS)
		return actor->size * (1 + 2 * MAX(play->time, 0));
	if (actor->role->sizing == UNIFORM)
		return between(play, 16, 2 * actor->size);
	return actor->role->sizing == SKEWED ? exp2(between(play, 4, 16)) : actor->size;
}

static void take(struct play *play, struct actor *actor, uint64_t size, bool replaces)
{
	const struct simulated_block block =
		play->time < 0 ? simulate_old_block(&play->simulation, size)
			       : simulate_malloc(&play->simulation,
						 stack_for(play, actor, replaces), size);

	g_array_append_val(actor->held, block);
	actor->leaked_bytes += play->time < 0 ? 0 : size;
}

static guint next_to_go(struct play *play, const struct actor *actor)
{
	const guint count = actor->held->len;

	switch (actor->role->order) {
	case OLDEST:
		return actor->oldest;
	case ANY:
		return between(play, 0, count);
	case YOUNG:
		return count - 1 - (guint)(count * pow(between(play, 0, 1), 4));
	default:
		return count - 1;
	}
}

static void release(struct play *play, struct actor *actor)
{
	const guint index = next_to_go(play, actor);
	const struct simulated_block block =
		g_array_index(actor->held, struct simulated_block, index);

	if (play->time < 0) {
		simulate_early_free(&play->simulation, block);
	} else {
		simulate_free(&play->simulation, block);
		actor->leaked_bytes -= block.size;
	}
	if (actor->role->order == OLDEST)
		actor->oldest++;
	else
		g_array_remove_index_fast(actor->held, index);
}

static void grow_one_block(struct play *play, struct actor *actor)
{
	const double until = actor->role->course == SCRATCH ? actor->x : 1;
	const double needed = (CLAMP(play->time, 0, until) + 0.001) * actor->blocks * actor->size;
	const uint64_t size = actor->role->course == EXTENDS ? needed : exp2(ceil(log2(needed)));

	if (size != actor->state) {
		if (actor->held->len)
			release(play, actor);
		take(play, actor, actor->state = size, false);
	}
	actor->leaked_bytes = needed;
}

static void act(struct play *play, struct actor *actor)
{
	if (actor->start && play->time < actor->start)
		return;
	if (actor->role->course >= DOUBLES || actor->role->course == SCRATCH) {
		grow_one_block(play, actor);
		return;
	}

	const guint wanted = lround(actor->blocks * share_wanted(play, actor));

	while (actor->held->len - actor->oldest > wanted)
		release(play, actor);
	while (actor->held->len - actor->oldest < wanted)
		take(play, actor, size_for(play, actor, false), false);
	actor->due += wanted * actor->turns / TICKS;
	while (actor->due >= 1 && wanted) {
		actor->due--;
		release(play, actor);
		take(play, actor, size_for(play, actor, true), true);
	}
}

struct outcome {
	unsigned runs, growing, level, wrong_rate, wrong_site;
};

/* The first actor's sites are those whose innermost frame is its own. */
static bool is_leaking_site(const struct play *play, const struct site *site)
{
	for (const struct actor *actor = play->actors; actor < play->actors + MAX_ACTORS; actor++)
		if (actor->role && actor->role->course >= STEADY && site->stack &&
		    stack_table_node(play->simulation.stacks, site->stack).location == actor->site)
			return true;
	return false;
}

static void score(const struct play *play, const struct shape *shape, double leak_rate,
		  bool is_sampled, struct outcome *outcome)
{
	const struct process *process = play->simulation.process;
	const double rate = figure_or_zero(process->growth.bytes_per_minute);
	bool blames_other = false, clears_leak = leak_rate;

	FOR_EACH(const struct site, site, process->sites) {
		blames_other |= site->trend == TREND_GROWING && !is_leaking_site(play, site);
		if (is_leaking_site(play, site))
			clears_leak &= site->trend == TREND_LEVEL || site->trend == TREND_TURNOVER;
	}

	const uint64_t admitted_rate =
		figure_or(process->growth.smallest_leak_bytes_per_minute, UINT64_MAX);

	if (shape->may_be_hidden) {
		outcome->level += admitted_rate < leak_rate;
		return;
	}
	outcome->runs++;
	outcome->growing += process->growth.trend == TREND_GROWING;
	/* A sample's own noise may hide a leak too. */
	outcome->level += is_sampled && leak_rate
				  ? admitted_rate < leak_rate
				  : process->growth.trend == TREND_LEVEL || clears_leak;
	outcome->wrong_site += leak_rate && blames_other;
	outcome->wrong_rate += leak_rate && rate && fabs(rate / leak_rate - 1) > 0.25;
}

static void play_shape(const struct shape *shape, const struct setting *setting, uint32_t seed,
		       struct outcome *outcome)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(~seed);
	const uint64_t shared_size = exp2(g_rand_double_range(random, 5, 15));
	/* About one block in three of the first actor's is sampled. */
	const uint64_t sample_bytes =
		shape->roles[0].sizing == SKEWED ? 24 * KIB : 5 * shared_size / 2;
	struct play play = { .simulation = simulation_start(setting->origin,
							    setting->is_sampled ? sample_bytes : 0,
							    seed) };
	const double minutes = exp(between(&play, log(0.1), log(5000)));
	double leak_rate = 0;
	unsigned count = 0, counts = 0;

	play.simulation.process->allocator = setting->allocator;
	if (setting->misses_old_frees)
		simulation_miss_old_frees(&play.simulation);
	for (; count < MAX_ACTORS && shape->roles[count].course; count++) {
		const struct role *role = &shape->roles[count];
		struct actor *actor = &play.actors[count];

		*actor = (struct actor){ .role = role, .site = 1 + 2 * count };
		actor->held = g_array_new(FALSE, FALSE, sizeof(struct simulated_block));
		actor->blocks = between(&play, role->blocks.low, role->blocks.high);
		actor->x = between(&play, role->x.low, role->x.high);
		actor->turns = between(&play, role->turns.low, role->turns.high);
		actor->phase = between(&play, 0, 1);
		actor->size = role->sizing == SHARED_SIZE || !count ? shared_size
								    : exp2(between(&play, 5, 15));
		if (role->start.high)
			actor->start = between(&play, role->start.low, role->start.high);
		if (role->sizing == HALF_SIZE)
			actor->size = shared_size / 2;
		if (role->sizing == LARGE)
			actor->size = exp2(between(&play, 17, 24));
	}
	for (int tick = setting->origin == ORIGIN_ATTACH ? -TICKS / 8 : 0; tick < TICKS; tick++) {
		play.time = (double)tick / TICKS;
		play.simulation.now_ns = MAX(play.time, 0) * minutes * 60 * NS_PER_S;
		for (unsigned i = 0; i < count; i++)
			act(&play, &play.actors[i]);
		if (setting->counts &&
		    tick == (int)(2 + counts * (TICKS - 3) / (setting->counts - 1))) {
			simulation_count(&play.simulation);
			counts++;
		}
	}
	simulation_export(&play.simulation);
	for (struct actor *actor = play.actors; actor < play.actors + count; actor++) {
		if (actor->role->course == SWELLS)
			actor->leaked_bytes = 2 * actor->blocks * actor->size;
		if (actor->role->course >= STEADY)
			leak_rate += actor->leaked_bytes / minutes /
				     (actor->role->course == STEADY ? 1 - actor->x : 1);
		g_array_unref(actor->held);
	}
	score(&play, shape, leak_rate, setting->is_sampled, outcome);
	simulation_clear(&play.simulation);
}

static void add_outcome(struct outcome *sum, struct outcome more)
{
	sum->runs += more.runs;
	sum->growing += more.growing;
	sum->level += more.level;
	sum->wrong_rate += more.wrong_rate;
	sum->wrong_site += more.wrong_site;
}

static void print_outcome(const char *name, struct outcome outcome)
{
	print_message("  %-36s of %4u: %4u growing, %4u level, %2u wrong rates, %2u wrong sites\n",
		      name, outcome.runs, outcome.growing, outcome.level, outcome.wrong_rate,
		      outcome.wrong_site);
}

static bool is_judged_right(const struct setting *setting, uint32_t seeds, bool prints_each)
{
	struct outcome harmless = { 0 }, leaks = { 0 }, hard = { 0 };

	print_message("%s\n", setting->name);
	for (size_t i = 0; i < growth_shape_count; i++) {
		struct outcome one = { 0 };

		if (!g_pattern_match_simple(g_getenv("GROWTH_SHAPES") ?: "*",
					    growth_shapes[i].name))
			continue;
		for (uint32_t seed = 0; seed < seeds; seed++)
			play_shape(&growth_shapes[i], setting,
				   g_str_hash(growth_shapes[i].name) +
					   10000 * (setting - settings) + seed,
				   &one);
		if (prints_each)
			print_outcome(growth_shapes[i].name, one);
		add_outcome(growth_shapes[i].is_hard			 ? &hard
			    : growth_shapes[i].roles[0].course >= STEADY ? &leaks
									 : &harmless,
			    one);
	}
	print_outcome("all that are harmless", harmless);
	print_outcome("all leaks but the hard ones", leaks);
	print_outcome("all hard leaks", hard);
	/* The rate of a sample is only as good as the sample. */
	return harmless.growing < 0.01 * harmless.runs && harmless.level > 0.3 * harmless.runs &&
	       !leaks.level && !hard.level && leaks.growing >= setting->least_found * leaks.runs &&
	       leaks.wrong_rate + leaks.wrong_site + hard.wrong_rate + hard.wrong_site <
		       (setting->is_sampled ? 0.15 : 0.02) * leaks.runs;
}

static void the_corpus_is_judged_right(G_GNUC_UNUSED void **state)
{
	const char *seeds = g_getenv("GROWTH_SEEDS");
	unsigned failures = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
		failures +=
			!is_judged_right(&settings[i], seeds ? strtoul(seeds, NULL, 10) : 5, seeds);
	assert_int_equal(failures, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(the_corpus_is_judged_right) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
