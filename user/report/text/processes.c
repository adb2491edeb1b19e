#include "report/text/sections.h"

#include "profile/schema.h"

/* A row of the table: one process, or all with the same name and untraced_reason. */
struct process_group {
	const struct process *first; /* the one most worth a look */
	uint64_t count;
	uint64_t crashed;
	const struct process *first_crashed;
	bool grows;
	struct totals totals; /* with the largest peak */
	uint64_t peak_rss_bytes;
};

static void add_to_group(struct process_group *group, const struct view_process *shown)
{
	const struct process *process = shown->process;

	group->count++;
	if (process_crashed(process) && !group->crashed++)
		group->first_crashed = process;
	group->grows |= view_process_grows(shown);
	fields_add(totals_fields, &group->totals, &process->totals);
	group->peak_rss_bytes =
		MAX(group->peak_rss_bytes, figure_or_zero(process->memory.peak_rss_bytes));
}

static GArray *group_processes(const GPtrArray *ranked, guint first, bool untraced, bool by_name)
{
	g_autoptr(GHashTable) positions =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	GArray *groups = g_array_new(FALSE, FALSE, sizeof(struct process_group));

	for (guint i = first; i < ranked->len; i++) {
		const struct view_process *shown = ranked->pdata[i];
		const struct process *process = shown->process;

		if ((process->untraced_reason != NULL) != untraced)
			continue;

		char *key = g_strconcat(process->name, "/", process->untraced_reason, NULL);
		const guint position =
			GPOINTER_TO_UINT(by_name ? g_hash_table_lookup(positions, key) : NULL)
				?: groups->len + 1;

		g_hash_table_insert(positions, key, GUINT_TO_POINTER(position));
		if (position > groups->len)
			g_array_append_val(groups, (struct process_group){ .first = process });
		add_to_group(&g_array_index(groups, struct process_group, position - 1), shown);
	}
	return groups;
}

static void print_group_name(const struct printer *printer, const struct process_group *group)
{
	g_autofree char *name = text_printable(group->first->name);

	fprintf(printer->out, "%s%s%s (", printer->style.bold, name, printer->style.reset);
	if (group->count > 1)
		fprintf(printer->out, "%s, such as ", format_count(group->count).text);
	fprintf(printer->out, "pid %d)", group->first->pid);
}

static void print_group(const struct printer *printer, const struct process_group *group)
{
	fprintf(printer->out, "%14s %13s %13s %12s  ",
		group->peak_rss_bytes ? format_size(group->peak_rss_bytes).text : "unknown",
		format_size(group->totals.peak_bytes).text,
		format_count(group->totals.allocations).text,
		format_size(group->totals.live_bytes).text);
	print_group_name(printer, group);
	fputs(printer->style.red, printer->out);
	if (group->grows)
		fputs(" GROWING", printer->out);
	if (group->crashed) {
		g_autofree char *ending = process_ending(group->first_crashed);

		fprintf(printer->out, " pid %d %s", group->first_crashed->pid, ending);
	}
	if (group->crashed > 1)
		fprintf(printer->out, ", and %s more died", format_count(group->crashed - 1).text);
	fprintf(printer->out, "%s\n", printer->style.reset);
}

static uint64_t count_processes(const GArray *groups)
{
	uint64_t count = 0;

	FOR_EACH(const struct process_group, group, groups)
		count += group->count;
	return count;
}

static void print_traced(const struct printer *printer, const GArray *groups)
{
	uint64_t unlisted = 0;
	unsigned rows = 0;

	print_heading(printer, "ALSO TRACED", "%s; --process PID shows one in full",
		      count_of(count_processes(groups), "process").text);
	fprintf(printer->out, "%s%14s %13s %13s %12s%s\n", printer->style.dim, "largest RSS",
		"largest heap", "allocations", "live in all", printer->style.reset);
	FOR_EACH(const struct process_group, group, groups) {
		if (rows++ < 2 * printer->rows || group->crashed || group->grows)
			print_group(printer, group);
		else
			unlisted += group->count;
	}
	if (unlisted)
		fprintf(printer->out, "  and %s\n", count_of(unlisted, "smaller process").text);
}

static void print_untraced(const struct printer *printer, const GArray *groups)
{
	print_heading(printer, "NOT TRACED", "%s",
		      count_of(count_processes(groups), "process").text);
	for (guint i = 0; i < MIN(groups->len, 2 * printer->rows); i++) {
		const struct process_group *group = &g_array_index(groups, struct process_group, i);
		g_autofree char *reason = text_printable(group->first->untraced_reason);

		fputs("  ", printer->out);
		print_group_name(printer, group);
		fprintf(printer->out, ": %s\n", reason);
	}
}

void print_other_processes(const struct printer *printer, const GPtrArray *ranked, guint first)
{
	const bool are_many = ranked->len - first > 2 * printer->rows;
	g_autoptr(GArray) traced = group_processes(ranked, first, false, are_many);
	g_autoptr(GArray) untraced = group_processes(ranked, first, true, true);

	if (traced->len)
		print_traced(printer, traced);
	if (untraced->len)
		print_untraced(printer, untraced);
}
