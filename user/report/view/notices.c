#include "report/view/notices.h"

#include "profile/notices.h"
#include "report/view/stack_index.h"

static bool shows_process(const struct view *view, const char *name)
{
	FOR_EACH(const struct view_process, shown, view->processes)
		if (g_str_equal(shown->process->name, name))
			return true;
	return false;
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

/* NULL if the notice is only about processes that the view leaves out. */
static char *narrowed_text(const struct view *view, const struct notice *notice)
{
	if (notice->kind == NOTICE_WAITED || notice->kind == NOTICE_OWN_STACKS_CUT ||
	    notice->kind == NOTICE_GATE_LEFT)
		return shows_process(view, notice->subject) ? notice_text(notice) : NULL;
	if (notice->kind != NOTICE_NO_SYMBOLS)
		return notice_text(notice);

	g_autofree char *list = list_unnamed_modules(view);

	return list ? notice_text(&(struct notice){ notice->kind, list, 0 }) : NULL;
}

GPtrArray *view_notices(const struct view *view)
{
	GPtrArray *texts = g_ptr_array_new_with_free_func(g_free);

	FOR_EACH(const struct notice, notice, view->profile->notices) {
		char *text =
			view->options.processes ? narrowed_text(view, notice) : notice_text(notice);

		if (text)
			g_ptr_array_add(texts, text);
	}
	return texts;
}
