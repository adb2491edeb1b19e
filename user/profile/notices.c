#include "profile/notices.h"

#include "base/text.h"

#define MAX_LISTED_MODULES 4

char *notice_list_modules(const struct stacks *stacks, const bool *is_listed)
{
	GString *list = g_string_new(NULL);
	unsigned count = 0;

	for (guint i = 0; i < stacks->modules->len; i++)
		if (is_listed[i] && ++count <= MAX_LISTED_MODULES)
			g_string_append_printf(
				list, "%s%s", count > 1 ? ", " : "",
				file_name(g_array_index(stacks->modules, struct module, i).path));
	if (count > MAX_LISTED_MODULES)
		g_string_append_printf(list, " and %u more", count - MAX_LISTED_MODULES);
	return g_string_free(list, !count);
}
