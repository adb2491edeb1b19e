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

/* NULL if nothing is left of it. */
static char *narrow(const struct view *view, const char *notice)
{
	static const char *const after_name[] = { NOTICE_WAITED, NOTICE_OWN_STACKS_CUT };

	for (size_t i = 0; i < G_N_ELEMENTS(after_name); i++) {
		if (!g_str_has_suffix(notice, after_name[i]))
			continue;

		g_autofree char *name = g_strndup(notice, strlen(notice) - strlen(after_name[i]));

		return shows_process(view, name) ? g_strdup(notice) : NULL;
	}
	if (g_str_has_prefix(notice, NOTICE_NO_SYMBOLS_OPENING)) {
		g_autofree char *list = list_unnamed_modules(view);

		return list ? g_strconcat(NOTICE_NO_SYMBOLS_OPENING, list,
					  NOTICE_NO_SYMBOLS_CLOSING, NULL)
			    : NULL;
	}
	return g_strdup(notice);
}

GPtrArray *view_notices(const struct view *view)
{
	const GPtrArray *all = view->profile->notices;
	GPtrArray *notices = g_ptr_array_new_with_free_func(g_free);

	for (guint i = 0; i < all->len; i++) {
		char *notice = view->options.processes ? narrow(view, all->pdata[i])
						       : g_strdup(all->pdata[i]);

		if (notice)
			g_ptr_array_add(notices, notice);
	}
	return notices;
}
