#include "engine/bpf/follow/search_order.h"

#include "base/clock.h"
#include "engine/bpf/follow/images.h"

#define SORTING_PERIOD_NS (100 * NS_PER_MS)
/* The time to pass one entry of the list, for both events of a site. */
#define STEP_NS 12
#define FRONT_ENTRIES 16
#define MIN_TASKS_TO_SHED 64
/* Longer than a fork takes, whose child may have copies of the old events alone. */
#define RETIREMENT_NS (5 * NS_PER_S)

/* Tasks keep the copies that they were born with until the originals are closed. */
static void shed_copies(struct search_order *order, struct tracees *tracees, uint64_t now_ns)
{
	if (order->retirement_ns && now_ns > order->retirement_ns) {
		tracees_each_attachment(tracees, attachment_close_old);
		order->retirement_ns = 0;
	}
	if (order->retirement_ns || !tracees->settings->follow_children ||
	    tracees->new_tasks < MAX(MIN_TASKS_TO_SHED, tracees->newest_first.length / 2))
		return;
	tracees_each_attachment(tracees, attachment_renew);
	order->retirement_ns = clock_now_ns() + RETIREMENT_NS;
	tracees->new_tasks = 0;
}

static int least_busy_first(gconstpointer left, gconstpointer right)
{
	const struct tracee *a = *(const struct tracee *const *)left;
	const struct tracee *b = *(const struct tracee *const *)right;

	return (a->recent_turnover > b->recent_turnover) -
	       (a->recent_turnover < b->recent_turnover);
}

/* Also tells the probes what the search costs, for their estimate of the overhead. */
static GPtrArray *find_busy_at_back(const struct tracees *tracees)
{
	GPtrArray *busy = g_ptr_array_new();
	uint64_t entries = 0;

	for (const GList *each = tracees->newest_first.head; each; each = each->next) {
		struct tracee *tracee = each->data;
		struct image_state *state = tracee->image ? state_of(tracee->image) : NULL;

		if (state && state->slot) {
			tracee->recent_turnover = image_turnover(state) - state->sorted_turnover;
			state->sorted_turnover += tracee->recent_turnover;
			state->slot->counts->search_cost_ns = entries * STEP_NS;
			if (tracee->recent_turnover && entries > FRONT_ENTRIES)
				g_ptr_array_add(busy, tracee);
		}
		entries += tracee->attachment.hosts->len;
	}
	return busy;
}

void search_order_maintain(struct search_order *order, struct tracees *tracees)
{
	const uint64_t now_ns = clock_now_ns();

	if (now_ns - order->sorted_ns < SORTING_PERIOD_NS)
		return;
	order->sorted_ns = now_ns;
	shed_copies(order, tracees, now_ns);

	g_autoptr(GPtrArray) busy = find_busy_at_back(tracees);

	g_ptr_array_sort(busy, least_busy_first);
	for (guint i = busy->len - MIN(busy->len, FRONT_ENTRIES / 2); i < busy->len; i++) {
		struct tracee *tracee = busy->pdata[i];

		attachment_move_to_front(&tracee->attachment);
		g_queue_unlink(&tracees->newest_first, &tracee->link);
		g_queue_push_head_link(&tracees->newest_first, &tracee->link);
		state_of(tracee->image)->slot->counts->search_cost_ns = 0;
	}
}
