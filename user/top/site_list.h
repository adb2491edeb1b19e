/* The sites that top lists: those of the latest snapshot, in order, with one of them selected. */
#pragma once

#include "report/view/view.h"

struct listed_site {
	const struct view_site *site;
	const struct process *process;
	uint64_t keys[2]; /* copied here, so that sorting reads nothing else */
};

struct site_list {
	struct view *view; /* NULL until the first snapshot */
	GArray *sites;	   /* struct listed_site */
	enum metric metric;
	guint selected;
	bool follows_selected; /* as the order changes; otherwise the first site is selected */
};

/* Takes over the view, or NULL. Sorting is slow, so call this on the snapshot's thread. */
struct site_list *site_list_new(struct view *view, enum metric metric);
void site_list_free(struct site_list *list);
/* Frees the previous list, and returns the new list with the same metric and selection. */
struct site_list *site_list_replace(struct site_list *previous, struct site_list *list);
void site_list_sort(struct site_list *list, enum metric metric);
void site_list_move(struct site_list *list, int rows);

/* NULL past the end. */
const struct listed_site *site_list_at(const struct site_list *list, guint position);
