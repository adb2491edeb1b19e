#include "report/text/sections.h"
#include "report/view/path_tree.h"

/* A later step of a path is listed if this much of its section's bytes lie behind it. */
#define MIN_STEP_PERCENT 2
#define MAX_INDENT_STEPS 16

/* Long names, as those of templates, are cut only on a terminal. */
static void print_label(const struct printer *printer, const char *label, int column)
{
	const glong room = MAX((glong)printer->style.columns - column - 1, 40);

	if (printer->style.is_terminal && g_utf8_strlen(label, -1) > room)
		fprintf(printer->out, "%.*s…", (int)(g_utf8_offset_to_pointer(label, room) - label),
			label);
	else
		fputs(label, printer->out);
}

/* Returns the width of what it printed. */
static int print_amount(const struct printer *printer, uint64_t bytes, uint64_t whole, int depth)
{
	return fprintf(printer->out, "%*s %4s  %*s", AMOUNT_COLUMNS, format_size(bytes).text,
		       depth ? "" : format_share(bytes, whole).text,
		       2 * MIN(depth, MAX_INDENT_STEPS), "");
}

static char *step_label(const struct path_node *node)
{
	g_autofree char *label = path_node_label(node);
	const struct site *own = node->site ? node->site->figures : NULL;

	/* A name such as "24-byte struct" has the size already. */
	if (!own || !own->live_blocks || g_ascii_isdigit(*node->frame->name))
		return g_steal_pointer(&label);
	return g_strdup_printf("%s, %s%s", label,
			       format_size(own->live_bytes / own->live_blocks).text,
			       own->live_blocks == 1   ? ""
			       : own->sizes.length > 1 ? " on average"
						       : " each");
}

static void print_steps(const struct printer *printer, const struct path_node *parent,
			uint64_t whole, uint64_t min_bytes, int depth)
{
	const guint most = depth ? printer->rows : 2 * printer->rows;
	uint64_t rest = 0;
	guint listed = 0;

	for (guint i = 0; i < parent->children->len; i++) {
		const struct path_node *node = parent->children->pdata[i];
		/* Even a small root tells what it points to. */
		const bool is_wanted = node->bytes >= min_bytes || !depth || (!parent->site && !i);

		if (i >= most || !is_wanted) {
			rest += node->bytes;
			continue;
		}

		g_autofree char *label = step_label(node);
		const int column = print_amount(printer, node->bytes, whole, depth);

		fputs(depth ? "" : printer->style.bold, printer->out);
		print_label(printer, label, column);
		fprintf(printer->out, "%s\n", printer->style.reset);
		print_steps(printer, node, whole, min_bytes, depth + 1);
		listed++;
	}
	if (rest && (!depth || rest >= min_bytes)) {
		print_amount(printer, rest, whole, depth);
		fprintf(printer->out, "%s\n",
			count_of(parent->children->len - listed, "other").text);
	}
}

static void print_paths(const struct printer *printer, const struct view_process *shown,
			enum path_fate fate, const char *title)
{
	AUTO(path_node) *top = path_tree_new(shown, fate);
	const uint64_t min_bytes =
		printer->view->options.top ? 1 : top->bytes / 100 * MIN_STEP_PERCENT;

	if (!top->blocks)
		return;
	print_heading(printer, title, "%s in %s; each line includes those indented under it",
		      format_size(top->bytes).text, count_of(top->blocks, "block").text);
	print_steps(printer, top, figure_or_zero(shown->process->scan.bytes), min_bytes, 0);
}

static void print_kinds(const struct printer *printer, const struct scan_summary *scan)
{
	const uint64_t whole = figure_or_zero(scan->bytes);
	const guint listed = MIN(scan->kinds->len, 2 * printer->rows);
	uint64_t rest = whole;

	print_heading(printer, "BY KIND", "%s", count_of(scan->kinds->len, "kind").text);
	for (guint i = 0; i < listed; i++) {
		const struct block_group *kind = &g_array_index(scan->kinds, struct block_group, i);
		g_autofree char *name = text_printable(kind->name);
		int column = print_amount(printer, kind->bytes, whole, 0);

		column += fprintf(printer->out, "%s × ", format_count(kind->blocks).text);
		print_label(printer, name, column);
		if (kind->lost_blocks)
			fprintf(printer->out, ", %s%s lost%s", printer->style.red,
				format_count(kind->lost_blocks).text, printer->style.reset);
		fputc('\n', printer->out);
		rest -= MIN(rest, kind->bytes);
	}
	if (listed == scan->kinds->len)
		return;
	print_amount(printer, rest, whole, 0);
	fprintf(printer->out, "%s\n", count_of(scan->kinds->len - listed, "other").text);
}

static void print_path_in_full(const struct printer *printer, const struct view_site *site)
{
	g_autofree char *title = g_strdup_printf("SITE #%u", site->number);

	print_heading(printer, title, "%s in %s, each held by the line below",
		      metric_format(METRIC_LIVE_BYTES, site->figures->live_bytes).text,
		      count_of(site->figures->live_blocks, "block").text);
	for (const struct view_stack *at = site->call.stack; at; at = at->caller)
		fprintf(printer->out, "  %s%s%s\n", at->frame->name, at->frame->place ? "  " : "",
			at->frame->place ?: "");
	print_chart(printer, AXIS_SIZE, &(struct chart_column){ "blocks", &site->figures->sizes },
		    1);
}

static void print_breakdown(const struct printer *printer, const struct view_process *shown)
{
	const struct view *view = printer->view;
	const struct scan_summary *scan = &shown->process->scan;

	if (view->metric != METRIC_LOST_BYTES)
		print_paths(printer, shown, PATHS_HELD, "HELD BY");
	print_paths(printer, shown, PATHS_LOST, "LOST");
	print_paths(printer, shown, PATHS_UNSURE, "UNSURE");
	if (view->metric == METRIC_LOST_BYTES || shown->hidden.sites || !scan->kinds->len)
		return;
	print_kinds(printer, scan);
	print_heading(printer, "BY SIZE", "%s, as the allocator rounds them",
		      count_of(figure_or_zero(scan->blocks), "block").text);
	print_chart(printer, AXIS_SIZE, &(struct chart_column){ "blocks", &scan->sizes }, 1);
}

void print_scan(const struct printer *printer, const struct view_process *shown)
{
	const struct view *view = printer->view;
	g_autofree char *headline = scan_headline(shown->process);

	fprintf(printer->out, "%s%s%s\n", printer->style.bold, headline, printer->style.reset);
	if (view->options.site) {
		print_path_in_full(printer, &g_array_index(shown->sites, struct view_site, 0));
		return;
	}

	g_autoptr(GArray) findings = findings_about_scan(shown);
	g_autoptr(GArray) caveats = findings_about_trace(view, true);

	print_answers(printer, findings);
	print_breakdown(printer, shown);
	print_notes(printer, caveats);
}
