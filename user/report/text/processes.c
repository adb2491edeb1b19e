#include "report/text/parts.h"

#include "report/findings/findings.h"

/* One process; or where they are many, all that share a name and any reason not to be traced. */
struct process_row {
	const struct process *first; /* the one most worth a look */
	uint64_t members;
	uint64_t crashed;
	const struct process *first_crashed;
	bool grows;
	struct totals totals; /* with the largest peak */
	uint64_t peak_rss_bytes;
};

static void join(struct process_row *family, const struct view_process *member)
{
	const struct process *process = member->process;

	family->members++;
	if (process_crashed(process) && !family->crashed++)
		family->first_crashed = process;
	family->grows |= view_process_grows(member);
	family->totals.allocations += process->totals.allocations;
	family->totals.live_bytes += process->totals.live_bytes;
	family->totals.peak_bytes = MAX(family->totals.peak_bytes, process->totals.peak_bytes);
	family->peak_rss_bytes =
		MAX(family->peak_rss_bytes, figure_or_zero(process->memory.peak_rss_bytes));
}

static GArray *gather_families(const GPtrArray *ranked, guint first, bool untraced, bool by_name)
{
	g_autoptr(GHashTable) positions =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	GArray *families = g_array_new(FALSE, FALSE, sizeof(struct process_row));

	for (guint i = first; i < ranked->len; i++) {
		const struct view_process *member = ranked->pdata[i];
		const struct process *process = member->process;

		if ((process->untraced_reason != NULL) != untraced)
			continue;

		char *key = g_strconcat(process->name, "/", process->untraced_reason, NULL);
		const guint position =
			GPOINTER_TO_UINT(by_name ? g_hash_table_lookup(positions, key) : NULL)
				?: families->len + 1;

		g_hash_table_insert(positions, key, GUINT_TO_POINTER(position));
		if (position > families->len)
			g_array_append_val(families, (struct process_row){ .first = process });
		join(&g_array_index(families, struct process_row, position - 1), member);
	}
	return families;
}

static void print_family_name(const struct printer *printer, const struct process_row *family)
{
	g_autofree char *name = text_printable(family->first->name);

	fprintf(printer->out, "%s%s%s (", printer->style.bold, name, printer->style.reset);
	if (family->members > 1)
		fprintf(printer->out, "%s, such as ", format_count(family->members).text);
	fprintf(printer->out, "pid %d)", family->first->pid);
}

static void print_family(const struct printer *printer, const struct process_row *family)
{
	fprintf(printer->out, "%14s %13s %13s %12s  ",
		family->peak_rss_bytes ? format_size(family->peak_rss_bytes).text : "unknown",
		format_size(family->totals.peak_bytes).text,
		format_count(family->totals.allocations).text,
		format_size(family->totals.live_bytes).text);
	print_family_name(printer, family);
	fputs(printer->style.red, printer->out);
	if (family->grows)
		fputs(" GROWING", printer->out);
	if (family->crashed) {
		g_autofree char *ending = process_ending(family->first_crashed);

		fprintf(printer->out, " pid %d %s", family->first_crashed->pid, ending);
	}
	if (family->crashed > 1)
		fprintf(printer->out, ", and %s more died", format_count(family->crashed - 1).text);
	fprintf(printer->out, "%s\n", printer->style.reset);
}

static uint64_t count_members(const GArray *families)
{
	uint64_t members = 0;

	FOR_EACH(const struct process_row, family, families)
		members += family->members;
	return members;
}

static void print_traced(const struct printer *printer, const GArray *families)
{
	uint64_t unlisted = 0;
	unsigned rows = 0;

	print_heading(printer, "ALSO TRACED", "%s; --process PID shows one in full",
		      count_of(count_members(families), "process").text);
	fprintf(printer->out, "%s%14s %13s %13s %12s%s\n", printer->style.dim, "largest RSS",
		"largest heap", "allocations", "live in all", printer->style.reset);
	FOR_EACH(const struct process_row, family, families) {
		if (rows++ < 2 * printer->rows || family->crashed || family->grows)
			print_family(printer, family);
		else
			unlisted += family->members;
	}
	if (unlisted)
		fprintf(printer->out, "  and %s\n", count_of(unlisted, "smaller process").text);
}

static void print_untraced(const struct printer *printer, const GArray *families)
{
	print_heading(printer, "NOT TRACED", "%s",
		      count_of(count_members(families), "process").text);
	for (guint i = 0; i < MIN(families->len, 2 * printer->rows); i++) {
		const struct process_row *family = &g_array_index(families, struct process_row, i);
		g_autofree char *reason = text_printable(family->first->untraced_reason);

		fputs("  ", printer->out);
		print_family_name(printer, family);
		fprintf(printer->out, ": %s\n", reason);
	}
}

void print_other_processes(const struct printer *printer, const GPtrArray *ranked, guint first)
{
	const bool are_many = ranked->len - first > 2 * printer->rows;
	g_autoptr(GArray) traced = gather_families(ranked, first, false, are_many);
	g_autoptr(GArray) untraced = gather_families(ranked, first, true, true);

	if (traced->len)
		print_traced(printer, traced);
	if (untraced->len)
		print_untraced(printer, untraced);
}
