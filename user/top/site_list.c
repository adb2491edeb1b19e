#include "top/site_list.h"

guint site_list_length(const struct site_list *list)
{
	return list->sites ? list->sites->len : 0;
}

const struct listed_site *site_list_at(const struct site_list *list, guint position)
{
	return position < site_list_length(list)
		       ? &g_array_index(list->sites, struct listed_site, position)
		       : NULL;
}

static int compare_in(enum metric metric, const struct listed_site *a, const struct listed_site *b)
{
	const uint64_t left = figure_or_zero(metric_value(metric, a->site->figures));
	const uint64_t right = figure_or_zero(metric_value(metric, b->site->figures));

	return (left < right) - (left > right);
}

/* Most sites hold nothing, and of those the busiest matter. */
static int largest_first(const void *a, const void *b, void *metric)
{
	return compare_in(GPOINTER_TO_INT(metric), a, b) ?: compare_in(METRIC_ALLOCATIONS, a, b);
}

void site_list_sort(struct site_list *list, enum metric metric)
{
	list->metric = metric;
	list->selected = 0;
	list->follows_selected = false;
	if (list->sites)
		g_array_sort_with_data(list->sites, largest_first, GINT_TO_POINTER(metric));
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

void site_list_replace(struct site_list *list, struct view *view)
{
	struct site_list previous = *list;
	const struct listed_site *followed =
		previous.follows_selected ? site_list_at(&previous, previous.selected) : NULL;

	list->view = view;
	list->sites = g_array_new(FALSE, FALSE, sizeof(struct listed_site));
	FOR_EACH(const struct view_process, process, view->processes) {
		FOR_EACH(const struct view_site, site, process->sites) {
			const struct listed_site listed = { site, process->process };

			g_array_append_val(list->sites, listed);
		}
	}
	site_list_sort(list, list->metric);
	for (guint i = 0; followed && i < list->sites->len && !list->follows_selected; i++) {
		list->follows_selected = is_same_site(followed, site_list_at(list, i));
		list->selected = list->follows_selected ? i : 0;
	}
	site_list_clear(&previous);
}

void site_list_move(struct site_list *list, int rows)
{
	const int64_t last = MAX(site_list_length(list), 1) - 1;

	list->selected = CLAMP((int64_t)list->selected + rows, 0, last);
	list->follows_selected = list->selected;
}

void site_list_clear(struct site_list *list)
{
	g_clear_pointer(&list->sites, g_array_unref);
	g_clear_pointer(&list->view, view_free);
}
