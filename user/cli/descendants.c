#include "cli/descendants.h"

#include "report/view/phrases.h"
#include "target/process.h"

#define MAX_DESCENDANTS 5

struct descendant {
	pid_t pid;
	uint64_t rss_bytes;
};

DEFINE_LARGEST_FIRST(largest_first, struct descendant, rss_bytes)

void point_to_descendants(pid_t pid, const char *command, FILE *out)
{
	g_autoptr(GArray) tree = process_tree(pid);
	g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct descendant));
	struct process_status status;

	for (guint i = 1; i < tree->len; i++)
		if (!failed(process_read_status(g_array_index(tree, pid_t, i), &status)) &&
		    status.has_memory)
			g_array_append_vals(
				found, &(struct descendant){ status.pid, status.rss_bytes }, 1);
	if (!found->len)
		return;
	g_array_sort(found, largest_first);
	fprintf(out, "\nNot counted here: its %s, by RSS\n",
		count_of(found->len, "descendant").text);
	for (guint i = 0; i < MIN(found->len, MAX_DESCENDANTS); i++) {
		const struct descendant *descendant = &g_array_index(found, struct descendant, i);

		fprintf(out, "  %9s  heaptap %s %d\n", format_size(descendant->rss_bytes).text,
			command, descendant->pid);
	}
}
