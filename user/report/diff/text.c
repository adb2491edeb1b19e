#include "report/diff/comparison.h"

#include "report/text/printer.h"

enum {
	DEFAULT_TOP = 5,
	NAME_WIDTH = 18,
	FIGURE_WIDTH = 12,
	/* What stands before a site's stack. */
	SITE_FIGURES_WIDTH = 3 * FIGURE_WIDTH + 6,
};

static struct short_text format_figure(uint64_t figure, bool is_bytes)
{
	return metric_format(is_bytes ? METRIC_LIVE_BYTES : METRIC_ALLOCATIONS, figure);
}

static void print_change(const struct printer *printer, int64_t change, bool is_bytes)
{
	const struct style *style = &printer->style;
	const bool is_known = change != UNMEASURED_SIGNED;
	g_autofree char *text =
		is_known && change ? g_strconcat(change > 0 ? "+" : "-",
						 format_figure(ABS(change), is_bytes).text, NULL)
				   : g_strdup(is_known ? "same" : "unknown");
	const char *colour = !is_known || !change ? style->dim
			     : change > 0	  ? style->red
						  : style->green;

	fprintf(printer->out, "%s%*s%s", colour, FIGURE_WIDTH, text, style->reset);
}

static void print_figure(const struct printer *printer, const char *name, uint64_t old,
			 uint64_t new)
{
	const bool is_bytes = strstr(name, "bytes");
	const int64_t change = figure_change(old, new);

	if (old == new && !raw_or_zero(old))
		return;
	fprintf(printer->out, "  %-*s%*s %*s ", NAME_WIDTH, name, FIGURE_WIDTH,
		format_figure(old, is_bytes).text, FIGURE_WIDTH, format_figure(new, is_bytes).text);
	print_change(printer, change, is_bytes);
	if (old && change && change != UNMEASURED_SIGNED)
		fprintf(printer->out, "  %+.1f%%", 100.0 * change / old);
	fputc('\n', printer->out);
}

static void print_fields(const struct printer *printer, const struct field *fields, const void *old,
			 const void *new)
{
	for (; fields->name; fields++)
		print_figure(printer, fields->name, field_get(fields, old), field_get(fields, new));
}

static void print_title(const struct printer *printer, const char *kind, const char *name)
{
	g_autofree char *printable = text_printable(name);

	fprintf(printer->out, "\n%s%s%s%s\n", printer->style.bold, kind, printable,
		printer->style.reset);
}

static void print_totals(const struct printer *printer, const struct summary *summaries)
{
	fprintf(printer->out, "\n%s%-*s%s%*s %*s %*s\n", printer->style.bold, NAME_WIDTH + 2,
		"TOTALS", printer->style.reset, FIGURE_WIDTH, "old", FIGURE_WIDTH, "new",
		FIGURE_WIDTH, "change");
	print_fields(printer, totals_fields, &summaries[SIDE_OLD].totals,
		     &summaries[SIDE_NEW].totals);
	print_figure(printer, "peak_rss_bytes", summaries[SIDE_OLD].peak_rss_bytes,
		     summaries[SIDE_NEW].peak_rss_bytes);
}

static void print_site(const struct printer *printer, const struct site_change *site,
		       enum metric metric, const char *label)
{
	const struct site_sum *old = &site->sums[SIDE_OLD];
	const struct site_sum *new = &site->sums[SIDE_NEW];
	g_autofree char *course =
		old->sites && new->sites
			? g_strdup_printf("%s -> %s", metric_format(metric, old->of[metric]).text,
					  metric_format(metric, new->of[metric]).text)
			: g_strdup(site_change_status(site));

	print_change(printer, site_change_in(site, metric), metric_specs[metric].is_bytes);
	fprintf(printer->out, "  %s%-*s%s  %s\n", printer->style.dim, 2 * FIGURE_WIDTH, course,
		printer->style.reset, label);
}

/* False if no site changed in this metric. */
static bool print_sites(const struct printer *printer, const GArray *sites, enum metric metric,
			uint64_t top)
{
	g_autoptr(GPtrArray) ranked = site_changes_rank(sites, metric);
	g_autofree char *title = g_ascii_strup(metric_title(printer->view->profile, metric), -1);
	g_autoptr(GArray) calls = g_array_new(FALSE, FALSE, sizeof(struct view_call));
	uint64_t rest = 0;

	if (ranked->len)
		print_title(printer, title, "");
	for (guint i = 0; i < ranked->len; i++) {
		const struct site_change *site = ranked->pdata[i];

		if (i < top)
			g_array_append_val(calls, site->call);
		else
			rest += site_change_in(site, metric);
	}
	for (guint i = 0; i < calls->len; i++) {
		g_autofree char *label =
			call_label_in_list(calls, i, printer->style.columns - SITE_FIGURES_WIDTH);

		print_site(printer, ranked->pdata[i], metric, label);
	}
	if (ranked->len > top) {
		print_change(printer, rest, metric_specs[metric].is_bytes);
		fprintf(printer->out, "  at %s\n", count_of(ranked->len - top, "other site").text);
	}
	return ranked->len;
}

static void print_groups(const struct printer *printer, const char *title, const GArray *groups,
			 uint64_t top)
{
	if (groups->len)
		print_title(printer, title, "");
	for (guint i = 0; i < MIN(groups->len, top); i++) {
		const struct group_change *group = &g_array_index(groups, struct group_change, i);
		g_autofree char *name = text_printable(group->name);
		g_autofree char *course = g_strdup_printf(
			"%s -> %s", format_count(group->sides[SIDE_OLD].blocks).text,
			count_of(group->sides[SIDE_NEW].blocks, "block").text);

		print_change(printer, group_change_bytes(group), true);
		fprintf(printer->out, "  %s%-*s%s  %s\n", printer->style.dim, 3 * FIGURE_WIDTH,
			course, printer->style.reset, name);
	}
	if (groups->len > top)
		fprintf(printer->out, "%*s  and %s\n", FIGURE_WIDTH, "",
			count_of(groups->len - top, "other").text);
}

static void print_site_sections(const struct printer *printer, const struct comparison *comparison)
{
	static const enum metric usual[] = { METRIC_LOST_BYTES, METRIC_LIVE_BYTES,
					     METRIC_BYTES_AT_PEAK, METRIC_ALLOCATED_BYTES,
					     METRIC_ALLOCATIONS };
	const struct view_options *options = &comparison->views[SIDE_NEW]->options;
	const bool is_chosen = options->metric != METRIC_NOT_CHOSEN;
	bool any_changed = false;

	print_groups(printer, "BY HOLDER", comparison->groups[BY_HOLDER],
		     options->top ?: DEFAULT_TOP);
	print_groups(printer, "BY KIND", comparison->groups[BY_KIND], options->top ?: DEFAULT_TOP);

	for (size_t i = 0; i < (is_chosen ? 1 : G_N_ELEMENTS(usual)); i++)
		any_changed |= print_sites(printer, comparison->sites,
					   is_chosen ? options->metric : usual[i],
					   options->top ?: DEFAULT_TOP);
	if (!any_changed && comparison->sites->len)
		fputs("\nNo site changed.\n", printer->out);
}

static void print_introduction(const struct printer *printer, const struct comparison *comparison)
{
	g_autoptr(GArray) caveats = comparison_findings(comparison);
	g_autofree char *old_path = text_printable(comparison->paths[SIDE_OLD]);
	g_autofree char *new_path = text_printable(comparison->paths[SIDE_NEW]);

	fprintf(printer->out, "heaptap: from %s to %s\n", old_path, new_path);
	FOR_EACH(const struct finding, caveat, caveats)
		fprintf(printer->out, "%s%s%s\n",
			caveat->kind == FINDING_WARNING ? printer->style.yellow : "", caveat->text,
			printer->style.reset);
}

void diff_text_write(const struct comparison *comparison, FILE *out)
{
	const struct printer printer = { .out = out,
					 .style = style_for(out),
					 .view = comparison->views[SIDE_NEW] };

	print_introduction(&printer, comparison);
	print_totals(&printer, comparison->summaries);
	print_site_sections(&printer, comparison);
	FOR_EACH(const struct region_change, region, comparison->regions) {
		print_title(&printer, "REGION ", region->name);
		print_fields(&printer, region_summary_fields, region->sides[SIDE_OLD],
			     region->sides[SIDE_NEW]);
	}
}
