/* What top shows. */
#pragma once

#include "top/gauges.h"
#include "top/site_list.h"

#define SCREEN_COLUMNS 5

struct screen {
	const char *title;
	struct gauges gauges;
	struct site_list *list;
	bool has_stacks;
	bool is_paused;
	bool shows_stack;	 /* of the selected site, in place of the list */
	int scroll;		 /* the first site or frame in view; drawing keeps it in range */
	int page_rows;		 /* how many of them were in view */
	char *message;		 /* in place of the keys, or NULL */
	const char *end_message; /* why the trace has ended, in place of the sizes; or NULL */
};

/* The metrics in the order of their columns, which is that of the keys 1 to 5. */
extern const enum metric screen_columns[SCREEN_COLUMNS];

void screen_draw(struct screen *screen);
