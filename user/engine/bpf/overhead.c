#include "engine/bpf/overhead.h"

#include "base/clock.h"

/* Reading /proc for a thread is worth its cost only once the thread has paid this for probes. */
#define LEAST_CHARGE_NS NS_PER_MS
/* The scheduler lets a thread run about this long before the thread must wait again. */
#define LEAST_TURN_NS NS_PER_MS
/* Traps are timed with warm caches, and cost a busy target up to this many times as much. */
#define ESTIMATE_MARGIN 1.5

struct metered_thread {
	uint64_t bound_ns;     /* tells the thread from an earlier one at the same task address */
	uint64_t seen_ns;      /* the last reading that found the thread */
	uint64_t seen_cost_ns; /* at that reading */
	/* The next three are from the account's last charge. */
	uint64_t charged_ns;
	uint64_t charged_cost_ns;
	struct thread_times times;
	struct overhead_account account;
};

/* One call of overhead_meter_read(). */
struct metering {
	struct overhead_meter *meter;
	const struct slots *slots;
	double limit;
	uint64_t now_ns;
	double living_cost_ns; /* of all threads, in this period */
	struct overhead_reading worst;
};

static void charge(struct metering *metering, struct overhead_account *account, double share,
		   double span_ns)
{
	const double lost_ns = MIN(share, 1) * span_ns;
	const double worst_share =
		share > metering->limit ? MIN(share * ESTIMATE_MARGIN, 1) : share;

	account->lost_ns += lost_ns;
	account->excess_ns += (worst_share - metering->limit) * span_ns;
	account->recent_lost_ns += lost_ns;
	account->recent_ns += span_ns;
	if (account->excess_ns <= 0)
		*account = (struct overhead_account){ .lost_ns = account->lost_ns };
	metering->meter->most_lost_ns = MAX(metering->meter->most_lost_ns, account->lost_ns);
	if (account->excess_ns > (double)metering->worst.excess_ns) {
		metering->worst.excess_ns = (uint64_t)account->excess_ns;
		metering->worst.recent_share = account->recent_lost_ns / account->recent_ns;
	}
}

static struct thread_times times_of(const struct metering *metering,
				    const struct thread_state *state)
{
	const struct slot *slot = slots_at(metering->slots, state->slot);

	if (!slot || !slot->image || slot->counts->tag != state->tag)
		return (struct thread_times){ 0 };
	return thread_times_read(&metering->meter->finder, slot->image->process->pid, state->tid);
}

/* The part of a span that probes took from a thread. The kernel adds a wait only once it is over.
 */
static double share_lost(struct thread_times before, struct thread_times now, double cost_ns,
			 double span_ns)
{
	if (!before.is_known || !now.is_known)
		return cost_ns / span_ns;

	const double ran_ns = (double)(now.ran_ns - before.ran_ns);
	const double waited_ns = (double)(now.waited_ns - before.waited_ns);
	const double turns = (double)(now.turns - before.turns);
	const double could_run_ns = MAX(span_ns - waited_ns, MAX(ran_ns, cost_ns));
	/* Each turn on a CPU that the probes fill costs one more wait, even if the thread also
	 * sleeps. */
	const double added_waits_ns =
		waited_ns * cost_ns / MAX(ran_ns, MAX(turns, 1) * LEAST_TURN_NS);

	return MAX(cost_ns / could_run_ns, (cost_ns + added_waits_ns) / span_ns);
}

static void charge_thread(struct metering *metering, struct metered_thread *thread,
			  const struct thread_state *state)
{
	const struct thread_times times = times_of(metering, state);
	const double cost_ns = (double)(state->cost_ns - thread->charged_cost_ns);
	const double span_ns = (double)(metering->now_ns - thread->charged_ns);

	charge(metering, &thread->account, share_lost(thread->times, times, cost_ns, span_ns),
	       span_ns);
	thread->charged_ns = metering->now_ns;
	thread->charged_cost_ns = state->cost_ns;
	thread->times = times;
}

static void meter_thread(__u64 task, const void *value, void *context)
{
	struct metering *metering = context;
	struct overhead_meter *meter = metering->meter;
	const struct thread_state *state = value;
	struct metered_thread *thread = g_hash_table_lookup(meter->threads, GSIZE_TO_POINTER(task));
	const bool is_new = !thread || thread->bound_ns != state->bound_ns;

	if (is_new) {
		thread = g_new(struct metered_thread, 1);
		*thread = (struct metered_thread){ .bound_ns = state->bound_ns,
						   .charged_ns = meter->time_ns };
		g_hash_table_insert(meter->threads, GSIZE_TO_POINTER(task), thread);
	}
	metering->living_cost_ns += (double)(state->cost_ns - thread->seen_cost_ns);
	thread->seen_cost_ns = state->cost_ns;
	thread->seen_ns = metering->now_ns;
	if (is_new || state->cost_ns - thread->charged_cost_ns >= LEAST_CHARGE_NS)
		charge_thread(metering, thread, state);
}

static gboolean has_ended(G_GNUC_UNUSED void *task, void *thread, void *metering)
{
	return ((struct metered_thread *)thread)->seen_ns != ((struct metering *)metering)->now_ns;
}

struct overhead_reading overhead_meter_read(struct overhead_meter *meter,
					    const struct programs *programs,
					    const struct slots *slots, double limit)
{
	const uint64_t now_ns = clock_now_ns();
	const double period_ns = (double)MAX(now_ns - meter->time_ns, 1);
	struct metering metering = { meter, slots, limit, .now_ns = now_ns };

	meter->threads = meter->threads ?: g_hash_table_new_full(NULL, NULL, NULL, g_free);
	map_each(programs->threads, sizeof(struct thread_state), meter_thread, &metering);
	g_hash_table_foreach_remove(meter->threads, has_ended, &metering);

	const uint64_t ended_cost_ns = programs->control->ended_threads_cost_ns;
	const uint64_t ended_life_ns = programs->control->ended_threads_life_ns;
	const double cost_ns = (double)(ended_cost_ns - meter->ended_cost_ns);
	const double life_ns = (double)(ended_life_ns - meter->ended_life_ns);

	/* Threads that serve one request each end between readings, so they count as one. */
	charge(&metering, &meter->ended_threads, cost_ns / MAX(life_ns, period_ns), period_ns);
	/* Threads that outnumber the CPUs also wait for each other's probes. */
	charge(&metering, &meter->all_cpus,
	       (metering.living_cost_ns + cost_ns) / (period_ns * g_get_num_processors()),
	       period_ns);
	meter->time_ns = now_ns;
	meter->ended_cost_ns = ended_cost_ns;
	meter->ended_life_ns = ended_life_ns;
	metering.worst.lost_ns = (uint64_t)meter->most_lost_ns;
	return metering.worst;
}

void overhead_meter_clear(struct overhead_meter *meter)
{
	g_clear_pointer(&meter->threads, g_hash_table_unref);
	thread_finder_clear(&meter->finder);
}
