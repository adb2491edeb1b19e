#include "top/site_list.h"

const struct listed_site *site_list_at(const struct site_list *list, guint position)
{
	return position < list->sites->len
		       ? &g_array_index(list->sites, struct listed_site, position)
		       : NULL;
}

static int largest_first(const void *a, const void *b)
{
	const uint64_t *left = ((const struct listed_site *)a)->keys;
	const uint64_t *right = ((const struct listed_site *)b)->keys;
	const size_t i = left[0] == right[0];

	return figure_compare(right[i], left[i]);
}

void site_list_sort(struct site_list *list, enum metric metric)
{
	list->metric = metric;
	list->selected = 0;
	list->follows_selected = false;
	FOR_EACH(struct listed_site, listed, list->sites) {
		listed->keys[0] = figure_or_zero(metric_value(metric, listed->site->figures));
		if (metric == METRIC_LIVE_BYTES && listed->site->figures->trend == TREND_GROWING)
			listed->keys[0] =
				UINT64_C(1) << 63 | listed->site->figures->growth_bytes_per_minute;
		/* Most sites hold nothing, and of those the busiest matter. */
		listed->keys[1] = raw_or_zero(listed->site->figures->allocations);
	}
	g_array_sort(list->sites, largest_first);
}

/* Numbers and stack ids change from one snapshot to the next, but addresses stay. */
static bool is_same_site(const struct listed_site *a, const struct listed_site *b)
{
	const struct view_stack *left = a->site->call.stack;
	const struct view_stack *right = b->site->call.stack;

	while (left && right && left->frame->address == right->frame->address) {
		left = left->caller;
		right = right->caller;
	}
	return !left && !right && a->process->pid == b->process->pid &&
	       a->process->start_ns == b->process->start_ns;
}

struct site_list *site_list_new(struct view *view, enum metric metric)
{
	struct site_list *list = g_new0(struct site_list, 1);

	list->view = view;
	list->sites = g_array_new(FALSE, FALSE, sizeof(struct listed_site));
	for (guint i = 0; view && i < view->processes->len; i++) {
		const struct view_process *process =
			&g_array_index(view->processes, struct view_process, i);

		FOR_EACH(const struct view_site, site, process->sites) {
			const struct listed_site listed = { .site = site,
							    .process = process->process };

			g_array_append_val(list->sites, listed);
		}
	}
	site_list_sort(list, metric);
	return list;
}

void site_list_free(struct site_list *list)
{
	if (!list)
		return;
	g_array_unref(list->sites);
	view_free(list->view);
	g_free(list);
}

struct site_list *site_list_replace(struct site_list *previous, struct site_list *list)
{
	const struct listed_site *followed =
		previous->follows_selected ? site_list_at(previous, previous->selected) : NULL;

	if (list->metric != previous->metric)
		site_list_sort(list, previous->metric);
	for (guint i = 0; followed && i < list->sites->len && !list->follows_selected; i++) {
		list->follows_selected = is_same_site(followed, site_list_at(list, i));
		list->selected = list->follows_selected ? i : 0;
	}
	site_list_free(previous);
	return list;
}

void site_list_move(struct site_list *list, int rows)
{
	const int64_t last = MAX(list->sites->len, 1) - 1;

	list->selected = CLAMP((int64_t)list->selected + rows, 0, last);
	list->follows_selected = list->selected;
}
