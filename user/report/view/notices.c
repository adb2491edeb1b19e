#include "report/view/notices.h"

#include "profile/notices.h"
#include "report/view/stack_index.h"

#define NOTABLE_PERCENT 5

static bool shows_process(const struct view *view, const char *name)
{
	FOR_EACH(const struct view_process, shown, view->processes)
		if (g_str_equal(shown->process->name, name))
			return true;
	return false;
}

/* The short report of an attach lists only live and lost blocks. */
static bool stands_out(const struct view *view, const struct view_process *shown,
		       const struct view_site *site)
{
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
		if ((!view->profile->attached || metric == METRIC_LIVE_BYTES ||
		     metric == METRIC_LOST_BYTES) &&
		    view_site_value(site, metric) >
			    raw_or_zero(shown->shown.of[metric]) * (NOTABLE_PERCENT / 100.0))
			return true;
	return site->figures->trend == TREND_GROWING;
}

static char *list_modules_of_unnamed_culprits(const struct view *view)
{
	const struct stacks *stacks = &view->profile->stacks;
	g_autofree bool *is_unnamed = g_new0(bool, stacks->modules->len + 1);

	FOR_EACH(const struct view_process, shown, view->processes) {
		FOR_EACH(const struct view_site, site, shown->sites) {
			const struct view_frame *frame =
				site->call.culprit && stands_out(view, shown, site)
					? site->call.culprit->frame
					: NULL;

			if (frame && frame->module && !frame->source->function)
				is_unnamed[frame->module - (struct module *)stacks->modules->data] =
					true;
		}
	}
	return notice_list_modules(stacks, is_unnamed);
}

static char *list_unnamed_modules(const struct view *view)
{
	const struct stacks *stacks = &view->profile->stacks;
	g_autofree bool *is_unnamed = g_new0(bool, stacks->modules->len + 1);
	AUTO(stack_index) *index = stack_index_new();

	FOR_EACH(const struct view_process, shown, view->processes)
		FOR_EACH(const struct view_site, site, shown->sites)
			stack_index_add(index, site->call.stack);
	FOR_EACH(const struct indexed_link, link, index->links) {
		const struct view_frame *frame = link->frame;

		if (frame && frame->module && !frame->source->function)
			is_unnamed[frame->module - (struct module *)stacks->modules->data] = true;
	}
	return notice_list_modules(stacks, is_unnamed);
}

/* NULL if the notice is only about processes or code that the report leaves out. */
static char *narrowed_text(const struct view *view, const struct notice *notice,
			   bool shows_all_sites)
{
	const bool shows_all_processes = !view->options.processes;

	if (notice->kind == NOTICE_WAITED || notice->kind == NOTICE_OWN_STACKS_CUT ||
	    notice->kind == NOTICE_GATE_LEFT)
		return shows_all_processes || shows_process(view, notice->subject)
			       ? notice_text(notice)
			       : NULL;
	if ((notice->kind != NOTICE_NO_SYMBOLS && notice->kind != NOTICE_DEBUG_PACKAGES) ||
	    (shows_all_sites && shows_all_processes))
		return notice_text(notice);

	g_autofree char *list = shows_all_sites ? list_unnamed_modules(view)
						: list_modules_of_unnamed_culprits(view);

	if (list && notice->kind == NOTICE_DEBUG_PACKAGES)
		return notice_text(notice);
	return list ? notice_text(&(struct notice){ notice->kind, list, 0 }) : NULL;
}

static GPtrArray *list_notices(const struct view *view, bool shows_all_sites)
{
	GPtrArray *texts = g_ptr_array_new_with_free_func(g_free);

	FOR_EACH(const struct notice, notice, view->profile->notices) {
		char *text = narrowed_text(view, notice, shows_all_sites);

		if (text)
			g_ptr_array_add(texts, text);
	}
	return texts;
}

GPtrArray *view_notices(const struct view *view)
{
	return list_notices(view, true);
}

GPtrArray *view_notices_that_matter(const struct view *view)
{
	return list_notices(view, false);
}
