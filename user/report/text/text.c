#include "report/text/text.h"

#include <sys/stat.h>

#include "report/text/sections.h"

#define MAX_PROCESSES_IN_FULL 3
/* The report of an attach, with the line that announced the trace. */
#define SHORT_REPORT_LINES (40 - 1)
#define SHORT_PROCESS_ROWS 2

/* A report of a trace, while it is printed. */
struct report {
	const struct printer *printer;
	const char *saved_path; /* or NULL */
	bool is_short;
	GPtrArray *ranked; /* const struct view_process * */
	GArray *notes;	   /* struct finding */
};

static void print_headline(const struct printer *printer, const char *lead,
			   const struct process *process)
{
	g_autofree char *headline = process_headline(process);

	fprintf(printer->out, "%s%s%s%s\n", printer->style.bold, lead, headline,
		printer->style.reset);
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

static void print_body(const struct printer *printer, const struct view_process *shown,
		       GArray *findings, unsigned max_lines)
{
	if (shown->process->untraced_reason)
		return;
	FOR_EACH(struct finding, finding, findings)
		if (finding->role == ROLE_EXTRA && max_lines == ANY_LENGTH)
			finding->role = ROLE_DETAIL;
	if (printer->view->options.metric == METRIC_NOT_CHOSEN) {
		print_sections(printer, shown, findings, max_lines);
		return;
	}
	print_paragraph(printer, findings, ROLE_DETAIL);
	print_ranking(printer, shown, printer->view->metric);
}

/* Returns the findings on the first process, with the details on the trace and the tree. */
static GArray *print_opening(const struct printer *printer, const struct report *report,
			     const GArray *about_trace)
{
	const struct view *view = printer->view;
	const struct view_process *leader = report->ranked->pdata[0];
	const struct process *root = view->options.processes ? leader->process : view_root(view);
	g_autoptr(GArray) about_tree = findings_new();
	GArray *findings = findings_about_process(view, leader);

	findings_add_tree(about_tree, view);
	print_headline(printer, "heaptap: ", root);
	print_answers(printer, about_tree);
	if (leader->process != root || findings_count(about_tree, ROLE_VERDICT))
		print_headline(printer, "\n== ", leader->process);
	findings_copy(findings, about_tree, ROLE_DETAIL, ROLE_EXTRA);
	findings_copy(findings, about_trace, ROLE_NEXT, ROLE_NOTE);
	findings_copy(report->notes, findings, ROLE_NOTE, ROLE_NOTE);
	print_answers(printer, findings);
	return findings;
}

static char *as_shell_word(const char *path)
{
	g_autofree char *plain =
		g_strcanon(g_strdup(path), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._/+-", '?');
	g_autofree char *word = strchr(plain, '?') ? g_shell_quote(path) : g_strdup(path);

	return text_printable(word);
}

static void print_command(const struct printer *printer, const char *lead, const char *verb,
			  const char *file, const char *rest, const char *comment)
{
	const struct style *style = &printer->style;

	fprintf(printer->out, "%s%-7s%sheaptap %s %s %s%s%s%s%s\n", style->bold, lead, style->reset,
		verb, file, rest, style->dim, comment ? "   # " : "", comment ?: "", style->reset);
}

static void print_commands(const struct printer *printer, const struct report *report)
{
	const struct profile *profile = printer->view->profile;
	const struct view_process *leader = report->ranked->len ? report->ranked->pdata[0] : NULL;
	struct stat file;

	if (!report->saved_path || stat(report->saved_path, &file) || !S_ISREG(file.st_mode)) {
		if (report->is_short)
			fputs("\n`heaptap report FILE --all` has every section.\n", printer->out);
		return;
	}

	g_autofree char *word = as_shell_word(report->saved_path);

	fprintf(printer->out, "\n%sSaved%s  %s (%s)\n", printer->style.bold, printer->style.reset,
		word, format_size(file.st_size).text);
	print_command(printer, "More", "report", word, "--format html -o heap.html", NULL);
	if (profile->engine == ENGINE_SCAN) {
		print_command(printer, "", "diff", word, "LATER.heap",
			      "after another scan: what grew");
	} else if (leader && leader->sites->len && profile->has_stacks) {
		g_autofree char *option = g_strdup_printf(
			"--site %u", g_array_index(leader->sites, struct view_site, 0).number);

		print_command(printer, "", "report", word, option, "whole stack, sizes, lifetimes");
	}
	if (report->is_short)
		print_command(printer, "", "report", word, "--all", "peak, churn, sizes, RSS");
}

/* The other processes, the notes and the commands to go on with. */
static void print_closing(const struct printer *printer, const struct report *report)
{
	const struct view *view = printer->view;
	const GPtrArray *ranked = report->ranked;
	guint position = 1;

	for (; !report->is_short && position < ranked->len &&
	       deserves_full_report(view, ranked, position);
	     position++) {
		const struct view_process *shown = ranked->pdata[position];
		g_autoptr(GArray) findings = findings_about_process(view, shown);

		print_headline(printer, "\n== ", shown->process);
		print_answers(printer, findings);
		print_body(printer, shown, findings, ANY_LENGTH);
		findings_copy(report->notes, findings, ROLE_NOTE, ROLE_NOTE);
	}
	print_other_processes(printer, ranked, position);
	print_notes(printer, report->notes);
	print_commands(printer, report);
}

/* The first process's sections get the lines that the opening and the closing leave. */
static void print_short(const struct report *report, const GArray *about_trace)
{
	const struct printer *printer = report->printer;
	struct draft opening, closing;

	draft_begin(&opening, printer);
	draft_begin(&closing, printer);
	closing.printer.rows = SHORT_PROCESS_ROWS;

	g_autoptr(GArray) findings = print_opening(&opening.printer, report, about_trace);

	print_closing(&closing.printer, report);

	const unsigned lines = draft_end(&opening) + draft_end(&closing);

	fputs(opening.text, printer->out);
	print_body(printer, report->ranked->pdata[0], findings,
		   SHORT_REPORT_LINES - MIN(SHORT_REPORT_LINES, lines));
	fputs(closing.text, printer->out);
	free(opening.text);
	free(closing.text);
}

static void print_site(const struct printer *printer, const struct view_process *shown,
		       const GArray *about_trace)
{
	print_headline(printer, "heaptap: ", shown->process);
	print_site_in_full(printer, shown, &g_array_index(shown->sites, struct view_site, 0));
	print_paragraph(printer, about_trace, ROLE_TRUST);
	print_notes(printer, about_trace);
}

static void print_report(const struct printer *printer, const char *saved_path)
{
	const struct view *view = printer->view;
	const struct view_options *options = &view->options;
	const bool asks_for_more = options->all_sections || options->site || options->top ||
				   options->processes || options->metric != METRIC_NOT_CHOSEN;
	g_autoptr(GPtrArray) ranked = view_rank_processes(view);
	g_autoptr(GArray) about_trace = findings_about_trace(view, asks_for_more);
	g_autoptr(GArray) notes = findings_new();
	const bool is_scan = view->profile->engine == ENGINE_SCAN;
	const struct report report = { printer, saved_path,
				       view->profile->attached && !is_scan && !asks_for_more,
				       ranked, notes };

	if (!ranked->len) {
		fputs("heaptap: no process was traced\n", printer->out);
		print_answers(printer, about_trace);
		print_notes(printer, about_trace);
	} else if (is_scan) {
		print_scan(printer, ranked->pdata[0]);
		print_commands(printer, &report);
	} else if (options->site) {
		print_site(printer, ranked->pdata[0], about_trace);
	} else if (report.is_short) {
		print_short(&report, about_trace);
	} else {
		g_autoptr(GArray) findings = print_opening(printer, &report, about_trace);

		print_body(printer, ranked->pdata[0], findings, ANY_LENGTH);
		print_closing(printer, &report);
	}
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

	print_report(&printer, NULL);
}

void text_report_after_trace(const struct profile *profile, const char *saved_path, FILE *out)
{
	AUTO(view) *view = NULL;

	if (failed(view_new(profile, NULL, &view)))
		return;

	const struct printer printer = printer_for(view, out);

	print_report(&printer, saved_path);
}
