#include "target/mounts.h"

#include <stdlib.h>
#include <sys/sysmacros.h>

#include "target/process.h"

static void clear_entry(void *element)
{
	struct mount_entry *entry = element;

	g_free(entry->root);
	g_free(entry->point);
	g_free(entry->type);
	g_free(entry->options);
}

/* ID PARENT MAJOR:MINOR ROOT POINT ... - TYPE SOURCE OPTIONS */
static void add_entry(GArray *mounts, const char *line)
{
	g_auto(GStrv) front = g_strsplit(line, " ", 6);
	g_auto(GStrv) back = g_strsplit(strstr(line, " - ") ?: "", " ", 5);

	if (g_strv_length(front) < 6 || g_strv_length(back) < 5)
		return;

	char *colon;
	const unsigned major_number = strtoul(front[2], &colon, 10);
	const struct mount_entry entry = {
		.device = makedev(major_number, strtoul(colon + (*colon == ':'), NULL, 10)),
		.root = g_strcompress(front[3]),
		.point = g_strcompress(front[4]),
		.type = g_strdup(back[2]),
		.options = g_strdup(back[4]),
	};

	g_array_append_val(mounts, entry);
}

GArray *mounts_read(pid_t pid)
{
	GArray *mounts = g_array_new(FALSE, FALSE, sizeof(struct mount_entry));
	g_autofree char *text = NULL;

	g_array_set_clear_func(mounts, clear_entry);
	error_log_debug(process_read(pid, "mountinfo", &text, NULL));
	for (char *line, *rest = text; (line = strsep(&rest, "\n"));)
		add_entry(mounts, line);
	return mounts;
}
