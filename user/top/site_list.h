/* The sites that top lists: those of the latest snapshot, in order, with one of them selected. */
#pragma once

#include "report/view.h"

struct listed_site {
	const struct view_site *site;
	const struct process *process;
};

/* Start from zeros and a metric. */
struct site_list {
	struct view *view; /* NULL until the first snapshot */
	GArray *sites;	   /* struct listed_site */
	enum metric metric;
	guint selected;
	bool follows_selected; /* as the order changes; otherwise the first site is selected */
};

/* Takes over the view. */
void site_list_replace(struct site_list *list, struct view *view);
void site_list_sort(struct site_list *list, enum metric metric);
void site_list_move(struct site_list *list, int rows);
void site_list_clear(struct site_list *list);

guint site_list_length(const struct site_list *list);
/* NULL past the end. */
const struct listed_site *site_list_at(const struct site_list *list, guint position);
