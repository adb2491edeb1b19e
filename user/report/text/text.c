#include "report/text/text.h"

#include <sys/stat.h>

#include "report/text/sections.h"

#define DEFAULT_ROWS 5
#define MAX_PROCESSES_IN_FULL 3

static void print_headline(const struct printer *printer, const char *lead,
			   const struct process *process)
{
	g_autofree char *headline = process_headline(process);

	fprintf(printer->out, "%s%s%s%s\n", printer->style.bold, lead, headline,
		printer->style.reset);
}

static void print_memory(const struct printer *printer, const struct view_process *shown)
{
	const struct process *process = shown->process;

	print_rss(printer, process);
	if (figure_or_zero(process->given_back_bytes))
		print_heading(printer, "GIVEN BACK",
			      "the allocator returned %s to the kernel, in %s",
			      format_measured_size(process->given_back_bytes).text,
			      count_of(figure_or_zero(process->given_back_calls), "call").text);
	print_pinning(printer, shown);
}

static void print_process(const struct printer *printer, const struct view_process *shown)
{
	const struct process *process = shown->process;

	fputc('\n', printer->out);
	print_findings(printer, "  ", findings_about_process(printer->view, shown));
	if (process->untraced_reason)
		return;
	if (printer->view->options.metric != METRIC_NOT_CHOSEN) {
		print_ranking(printer, shown, printer->view->metric);
		return;
	}
	print_lost(printer, shown);
	print_timeline(printer, process);
	print_live(printer, shown);
	print_peak(printer, shown);
	print_churn(printer, shown);
	print_threads(printer, process);
	print_regions(printer, process);
	print_lock_waits(printer, process);
	print_mappings(printer, process);
	print_memory(printer, shown);
}

/* After the first process: any that was asked for, grows, or is large and has another name. */
static bool deserves_full_report(const struct view *view, const GPtrArray *ranked, guint position)
{
	const struct view_process *shown = ranked->pdata[position];
	const struct process *process = shown->process;
	const struct process *leader = ((const struct view_process *)ranked->pdata[0])->process;

	if (view->options.processes && ranked->len <= MAX_PROCESSES_IN_FULL)
		return true;
	if (position >= MAX_PROCESSES_IN_FULL || process->untraced_reason || !shown->shown.sites)
		return false;
	for (guint i = 0; i < position; i++)
		if (g_str_equal(((const struct view_process *)ranked->pdata[i])->process->name,
				process->name))
			return view_process_grows(shown) && !view_process_grows(ranked->pdata[i]);
	return view_process_grows(shown) || view_process_has_lost(shown) ||
	       (process->totals.peak_bytes >= MIB &&
		process_footprint(process) >= process_footprint(leader) / 2);
}

/* Returns whether there were any. */
static bool print_tree_findings(const struct printer *printer)
{
	GArray *findings = findings_new();

	findings_add_tree(findings, printer->view);

	const bool has_any = findings->len;

	if (has_any)
		fputc('\n', printer->out);
	print_findings(printer, "  ", findings);
	return has_any;
}

static void print_report(const struct printer *printer)
{
	const struct view *view = printer->view;
	g_autoptr(GPtrArray) ranked = view_rank_processes(view);
	guint position = 0;

	if (!ranked->len) {
		fputs("heaptap: no process was traced\n", printer->out);
		print_findings(printer, "", findings_about_trace(view));
		return;
	}

	const struct view_process *leader = ranked->pdata[0];

	if (view->profile->engine == ENGINE_SCAN) {
		print_scan(printer, leader);
		return;
	}

	const struct process *root =
		view->options.processes || view->options.site ? leader->process : view_root(view);

	print_headline(printer, "heaptap: ", root);
	print_findings(printer, "", findings_about_trace(view));
	if (view->options.site) {
		print_site_in_full(printer, leader,
				   &g_array_index(leader->sites, struct view_site, 0));
		return;
	}

	const bool has_tree_findings = print_tree_findings(printer);

	do {
		const struct view_process *shown = ranked->pdata[position];

		if (position || has_tree_findings || shown->process != root)
			print_headline(printer, "\n== ", shown->process);
		print_process(printer, shown);
	} while (++position < ranked->len && deserves_full_report(view, ranked, position));
	print_other_processes(printer, ranked, position);
}

static struct printer printer_for(const struct view *view, FILE *out)
{
	const unsigned rows =
		view->options.metric == METRIC_NOT_CHOSEN ? DEFAULT_ROWS : 4 * DEFAULT_ROWS;

	return (struct printer){ out, style_for(out), view,
				 MIN(view->options.top, INT32_MAX / 4) ?: rows };
}

void text_write(const struct view *view, FILE *out)
{
	const struct printer printer = printer_for(view, out);

	print_report(&printer);
}

static char *as_shell_word(const char *path)
{
	g_autofree char *plain =
		g_strcanon(g_strdup(path), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._/+-", '?');
	g_autofree char *word = strchr(plain, '?') ? g_shell_quote(path) : g_strdup(path);

	return text_printable(word);
}

static void print_next_steps(const struct printer *printer, const char *path)
{
	const struct style *style = &printer->style;
	g_autofree char *word = as_shell_word(path);
	g_autoptr(GPtrArray) ranked = view_rank_processes(printer->view);
	const struct view_process *leader = ranked->len ? ranked->pdata[0] : NULL;
	struct stat file;

	if (stat(path, &file) || !S_ISREG(file.st_mode))
		return;
	fprintf(printer->out, "\n%sSaved%s  %s (%s)\n", style->bold, style->reset, word,
		format_size(file.st_size).text);
	fprintf(printer->out, "%sNext%s   heaptap report %s --format html -o heap.html\n",
		style->bold, style->reset, word);
	if (printer->view->profile->engine == ENGINE_SCAN)
		fprintf(printer->out,
			"       heaptap diff %s LATER.heap   %s# after another scan: what grew%s\n",
			word, style->dim, style->reset);
	else if (leader && leader->sites->len && printer->view->profile->has_stacks)
		fprintf(printer->out,
			"       heaptap report %s --site %u   %s# whole stack, sizes, "
			"lifetimes%s\n",
			word, g_array_index(leader->sites, struct view_site, 0).number, style->dim,
			style->reset);
}

void text_report_after_trace(const struct profile *profile, const char *saved_path, FILE *out)
{
	AUTO(view) *view = NULL;

	if (failed(view_new(profile, NULL, &view)))
		return;

	const struct printer printer = printer_for(view, out);

	print_report(&printer);
	if (saved_path)
		print_next_steps(&printer, saved_path);
}
