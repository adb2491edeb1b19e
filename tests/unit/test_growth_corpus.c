/* Heaps of many shapes, with random sizes, rates, phases and lengths, fed to the verdict as events.
 */
#include "unit.h"

#include <math.h>

#include "base/clock.h"
#include "base/units.h"
#include "simulation.h"

#define TICKS 400
#define MAX_ACTORS 3

/* How many blocks an actor holds over time, as a share of its scale. The trace runs from 0 to 1. */
enum course {
	FULL = 1,
	FILLS,	  /* until the time x */
	NEARS,	  /* its limit, with the time constant x */
	SAWTOOTH, /* with the period x */
	WAVES,	  /* the same */
	BURST,	  /* once, for the time x */
	WANDERS,  /* at random around a mean, with a memory of x */
	RECORDS,  /* the most that a random load has needed */
	STEP,	  /* once */
	DRAINS,
	/* The rest are leaks. */
	STEADY,	 /* from the time x on */
	RANDOM,	 /* at random times */
	BATCHES, /* with the period x */
	DOUBLES, /* one block, which has doubled when full */
	EXTENDS, /* one block, reallocated at each tick */
};

enum order {
	NEWEST,
	OLDEST,
	ANY
};

enum sizing {
	OWN_SIZE,
	SHARED_SIZE, /* with the other actors */
	UNIFORM,
	SKEWED, /* from 16 bytes to 64 KiB */
};

enum caller {
	OWN_SITE,
	FIRST_SITE, /* the first actor's */
	REFILLS,    /* one site loads, and another replaces */
	RESIZES,    /* the same, with blocks of another size */
	SPREAD,
	TIERS,	 /* a new stack in each third of the trace */
	DROPPED, /* no stack in the first half */
};

struct range {
	double low, high;
};

struct role {
	enum course course;
	struct range blocks;
	struct range x;
	struct range turns; /* how often all its blocks are replaced in the trace */
	enum order order;
	enum sizing sizing;
	enum caller caller;
};

struct shape {
	const char *name;
	struct role roles[MAX_ACTORS];
};

#define MANY              \
	{                 \
		500, 2000 \
	}
#define SOME             \
	{                \
		100, 500 \
	}
#define FEW            \
	{              \
		20, 60 \
	}
#define CACHE(...)                                           \
	{                                                    \
		FULL, MANY, .turns = { 0.3, 4 }, __VA_ARGS__ \
	}
#define LEAK(...)                         \
	{                                 \
		STEADY, SOME, __VA_ARGS__ \
	}
#define TEETH(...)                                          \
	{                                                   \
		SAWTOOTH, SOME, { 0.04, 0.22 }, __VA_ARGS__ \
	}

/* clang-format off */
static const struct shape shapes[] = {
	{ "FIFO cache", { CACHE(.order = OLDEST) } },
	{ "FIFO cache of mixed sizes", { CACHE(.order = OLDEST, .sizing = UNIFORM) } },
	{ "FIFO cache of skewed sizes", { CACHE(.order = OLDEST, .sizing = SKEWED) } },
	{ "random cache", { CACHE(.order = ANY) } },
	{ "random cache of mixed sizes", { CACHE(.order = ANY, .sizing = UNIFORM) } },
	{ "random cache of skewed sizes", { CACHE(.order = ANY, .sizing = SKEWED) } },
	{ "slow cache", { { FULL, MANY, .turns = { 0.02, 0.3 }, OLDEST, .sizing = UNIFORM } } },
	{ "small cache of skewed sizes", { { FULL, FEW, .turns = { 0.3, 2 }, ANY, .sizing = SKEWED } } },
	{ "cache of many stacks", { CACHE(.order = ANY, .sizing = UNIFORM, .caller = SPREAD) } },
	{ "cache across JIT tiers", { CACHE(.order = OLDEST, .caller = TIERS) } },
	{ "cache with dropped stacks", { { FULL, MANY, .turns = { 0.5, 1 }, ANY, .caller = DROPPED } } },
	{ "two caches", { CACHE(.order = ANY, .sizing = SKEWED), CACHE(.order = OLDEST) } },
	{ "refill", { { FULL, MANY, .turns = { 0.1, 1 }, OLDEST, .caller = REFILLS } } },
	{ "random refill", { { FULL, MANY, .turns = { 0.1, 1 }, ANY, UNIFORM, REFILLS } } },
	{ "refill with smaller blocks", { { FULL, MANY, .turns = { 0.1, 1 }, OLDEST, .caller = RESIZES } } },
	{ "refill beside teeth", { { FULL, MANY, .turns = { 0.1, 1 }, OLDEST, SHARED_SIZE, REFILLS },
				   TEETH(.sizing = SHARED_SIZE) } },
	{ "warm-up", { { FILLS, MANY, .x = { 0.05, 0.8 } } } },
	{ "small warm-up", { { FILLS, FEW, { 0.05, 0.7 }, .sizing = UNIFORM } } },
	{ "warm-up with churn", { { FILLS, MANY, { 0.1, 0.7 }, { 1, 5 }, ANY, .sizing = UNIFORM } } },
	{ "warm-up of many stacks", { { FILLS, MANY, { 0.1, 0.7 }, .caller = SPREAD } } },
	{ "cache of random keys", { { NEARS, MANY, .x = { 0.05, 0.6 } } } },
	{ "quick teeth", { { SAWTOOTH, { 30, 100 }, .x = { 0.01, 0.05 } } } },
	{ "teeth", { TEETH(.sizing = UNIFORM) } },
	{ "long teeth", { { SAWTOOTH, MANY, .x = { 0.25, 0.8 } } } },
	{ "waves", { { WAVES, SOME, { 0.05, 0.9 }, .order = OLDEST } } },
	{ "burst", { { BURST, MANY, .x = { 0.05, 0.4 } } } },
	{ "queue", { { WANDERS, SOME, { 0.01, 0.3 }, { 5, 20 }, OLDEST, .sizing = UNIFORM } } },
	{ "connections", { { WANDERS, FEW, { 0.02, 0.5 }, .order = ANY } } },
	{ "pool", { { RECORDS, { 20, 500 }, .x = { 0, 0 } } } },
	{ "lazy tables", { { STEP, { 1, 50 }, .x = { 0, 1 } }, { STEP, { 1, 50 }, .x = { 0, 1 } },
			   { STEP, { 1, 50 }, .x = { 0, 1 } } } },
	{ "drain", { { DRAINS, MANY, .order = ANY } } },

	{ "leak", { LEAK(.sizing = OWN_SIZE) } },
	{ "leak of skewed sizes", { { STEADY, MANY, .sizing = SKEWED } } },
	{ "late leak", { { STEADY, SOME, .x = { 0.1, 0.5 } } } },
	{ "slow leak", { { STEADY, FEW, .sizing = OWN_SIZE } } },
	{ "rare leak", { { RANDOM, { 25, 60 }, .sizing = OWN_SIZE } } },
	{ "leak in batches", { { BATCHES, SOME, .x = { 0.03, 0.22 } } } },
	{ "leak of many stacks", { { STEADY, MANY, .sizing = UNIFORM, .caller = SPREAD } } },
	{ "leak of many stacks beside a cache", { LEAK(.caller = SPREAD), CACHE(.order = ANY) } },
	{ "leak across JIT tiers", { LEAK(.caller = TIERS) } },
	{ "leak beside teeth", { LEAK(.sizing = SHARED_SIZE), TEETH(.sizing = SHARED_SIZE) } },
	{ "leak beside long teeth", { LEAK(.sizing = SHARED_SIZE),
				      { SAWTOOTH, MANY, { 0.2, 0.35 }, .sizing = SHARED_SIZE } } },
	{ "part of each batch", { LEAK(.sizing = SHARED_SIZE),
				  TEETH(.sizing = SHARED_SIZE, .caller = FIRST_SITE) } },
	{ "leak under a burst", { LEAK(.sizing = SHARED_SIZE),
				  { BURST, MANY, { 0.05, 0.24 }, .sizing = SHARED_SIZE, FIRST_SITE } } },
	{ "leak under a queue", { LEAK(.sizing = SHARED_SIZE),
				  { WANDERS, SOME, { 0.01, 0.1 }, { 15, 30 }, OLDEST, SHARED_SIZE, FIRST_SITE } } },
	{ "leak after a warm-up", { LEAK(.sizing = SHARED_SIZE),
				    { FILLS, MANY, { 0.02, 0.3 }, .sizing = SHARED_SIZE, FIRST_SITE } } },
	{ "leak beside a warm-up", { LEAK(.sizing = OWN_SIZE), { FILLS, MANY, .x = { 0.1, 0.7 } } } },
	{ "leak beside a cache of its size", { LEAK(.sizing = SHARED_SIZE),
					       CACHE(.order = OLDEST, .sizing = SHARED_SIZE) } },
	{ "leak beside a noisy cache", { LEAK(.sizing = OWN_SIZE), CACHE(.order = ANY, .sizing = SKEWED) } },
	{ "leak inside a cache", { LEAK(.sizing = SHARED_SIZE),
				   CACHE(.order = ANY, .sizing = SHARED_SIZE, .caller = FIRST_SITE) } },
	{ "two leaks", { LEAK(.sizing = OWN_SIZE), { RANDOM, SOME, .sizing = UNIFORM } } },
	{ "backlog", { { STEADY, SOME, .turns = { 5, 20 }, OLDEST } } },
	{ "container that doubles", { { DOUBLES, MANY, .sizing = OWN_SIZE } } },
	{ "buffer that is extended", { { EXTENDS, MANY, .sizing = OWN_SIZE } } },
};
/* clang-format on */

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
	double blocks, x, turns, phase;
	uint64_t size;
	double state;
	double due; /* replacements */
	GArray *held;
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

static void release(struct play *play, struct actor *actor)
{
	const guint count = actor->held->len;
	const guint index = actor->role->order == ANY	   ? (guint)between(play, 0, count)
			    : actor->role->order == OLDEST ? 0
							   : count - 1;
	const struct simulated_block block =
		g_array_index(actor->held, struct simulated_block, index);

	if (play->time < 0) {
		simulate_early_free(&play->simulation, block);
	} else {
		simulate_free(&play->simulation, block);
		actor->leaked_bytes -= block.size;
	}
	g_array_remove_index(actor->held, index);
}

static void grow_one_block(struct play *play, struct actor *actor)
{
	const double needed = (MAX(play->time, 0) + 0.001) * actor->blocks * actor->size;
	const uint64_t size = actor->role->course == DOUBLES ? exp2(ceil(log2(needed))) : needed;

	if (size != actor->state) {
		if (actor->held->len)
			release(play, actor);
		take(play, actor, actor->state = size, false);
	}
	actor->leaked_bytes = needed;
}

static void act(struct play *play, struct actor *actor)
{
	if (actor->role->course >= DOUBLES) {
		grow_one_block(play, actor);
		return;
	}

	const guint wanted = lround(actor->blocks * share_wanted(play, actor));

	while (actor->held->len > wanted)
		release(play, actor);
	while (actor->held->len < wanted)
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

static void score(const struct play *play, double leak_rate, struct outcome *outcome)
{
	const struct process *process = play->simulation.process;
	const double rate = figure_or_zero(process->growth.bytes_per_minute);
	bool blames_other = false, clears_leak = leak_rate;

	FOR_EACH(const struct site, site, process->sites) {
		blames_other |= site->trend == TREND_GROWING && !is_leaking_site(play, site);
		if (is_leaking_site(play, site))
			clears_leak &= site->trend == TREND_LEVEL || site->trend == TREND_TURNOVER;
	}
	outcome->runs++;
	outcome->growing += process->growth.trend == TREND_GROWING;
	outcome->level += process->growth.trend == TREND_LEVEL || clears_leak;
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
		if (actor->role->course >= STEADY)
			leak_rate += actor->leaked_bytes / minutes /
				     (actor->role->course == STEADY ? 1 - actor->x : 1);
		g_array_unref(actor->held);
	}
	score(&play, leak_rate, outcome);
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
	struct outcome harmless = { 0 }, leaks = { 0 };

	print_message("%s\n", setting->name);
	for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++) {
		struct outcome one = { 0 };

		for (uint32_t seed = 0; seed < seeds; seed++)
			play_shape(&shapes[i], setting,
				   1000000 * i + 10000 * (setting - settings) + seed, &one);
		if (prints_each)
			print_outcome(shapes[i].name, one);
		add_outcome(shapes[i].roles[0].course >= STEADY ? &leaks : &harmless, one);
	}
	print_outcome("all that are harmless", harmless);
	print_outcome("all that leak", leaks);
	/* The rate of a sample is only as good as the sample. */
	return harmless.growing < 0.01 * harmless.runs && harmless.level > 0.2 * harmless.runs &&
	       !leaks.level && leaks.growing >= setting->least_found * leaks.runs &&
	       leaks.wrong_rate + leaks.wrong_site <
		       (setting->is_sampled ? 0.15 : 0.02) * leaks.runs;
}

/* Set GROWTH_SEEDS for a larger trial, with a row for each shape. */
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
