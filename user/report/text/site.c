#include "report/text/sections.h"

/* A site that levelled off only at the very end is not called level. */
#define LEVEL_BY 0.75
#define ALL_FACTS_COLUMNS 100

struct phrase site_amount(const struct printer *printer, enum metric metric, uint64_t value)
{
	struct phrase text;

	g_snprintf(text.text, sizeof(text.text), "%s%s",
		   profile_is_estimated(printer->view->profile) && value != UNMEASURED ? "~" : "",
		   metric_format(metric, value).text);
	return text;
}

void print_margin(const struct printer *printer, const struct site *site, enum metric metric)
{
	if (!profile_is_estimated(printer->view->profile) || !site->stack)
		return;
	fprintf(printer->out, "±%u%%  ", metric_margin_percent(metric, site));
}

static struct phrase block_size(const struct site *site, uint64_t bytes, uint64_t blocks)
{
	struct phrase text;

	g_snprintf(text.text, sizeof(text.text), "%s %s", format_size(bytes / MAX(blocks, 1)).text,
		   site->sizes.length > 1 && blocks > 1 ? "on average" : "each");
	return text;
}

static void print_trend(const struct printer *printer, const struct process *process,
			const struct site *site)
{
	const uint64_t level_ns =
		process_age_ns(process, figure_or(site->level_since_ns, UINT64_MAX));

	if (site->trend == TREND_GROWING)
		fprintf(printer->out, ", %sGROWING %s/min%s", printer->style.red,
			site_amount(printer, METRIC_LIVE_BYTES,
				    MAX(site->growth_bytes_per_minute, 0))
				.text,
			printer->style.reset);
	else if (site->trend == TREND_TURNOVER)
		fputs(process->origin == ORIGIN_EXEC ? ", replacing other blocks"
						     : ", replacing blocks from before the trace",
		      printer->out);
	else if (site->trend == TREND_LEVEL && site->live_blocks &&
		 level_ns <= LEVEL_BY * process_duration_ns(process))
		fprintf(printer->out, ", level since %s", format_duration(level_ns).text);
}

void print_live_facts(const struct printer *printer, const struct process *process,
		      const struct site *site)
{
	fputs(count_of(site->live_blocks, "block").text, printer->out);
	if (site->live_blocks > 1)
		fprintf(printer->out, " of %s",
			block_size(site, site->live_bytes, site->live_blocks).text);
	print_trend(printer, process, site);

	g_autofree char *fate = site->trend == TREND_GROWING || printer->view->options.site
					? site_fate_phrase(site)
					: NULL;

	if (fate)
		fprintf(printer->out, ", %s", fate);
	if (printer->style.columns < ALL_FACTS_COLUMNS && !printer->view->options.site)
		return;
	if (site->allocations > 1)
		fprintf(printer->out, ", %s freed",
			format_share(site->allocations - site->live_blocks, site->allocations)
				.text);
	if (site->live_blocks && is_measured(site->oldest_live_ns))
		fprintf(printer->out, ", oldest %s",
			format_duration(figure_or_zero(site->oldest_live_ns)).text);
}

void print_block_facts(const struct printer *printer, const struct site *site)
{
	if (site->allocations == 1) {
		fputs("1 block", printer->out);
		return;
	}
	fprintf(printer->out, "blocks of %s",
		block_size(site, site->allocated_bytes, site->allocations).text);
	if (figure_or_zero(site->temporary))
		fprintf(printer->out, ", %s temporary",
			format_share(figure_or_zero(site->temporary), site->allocations).text);
}

static void print_frame(const struct printer *printer, const struct view_frame *frame,
			bool is_culprit)
{
	const struct style *style = &printer->style;
	const char *without_module =
		frame->source->language == LANGUAGE_PYTHON ? "Python" : "no file";
	g_autofree char *function = text_printable(frame->source->function ?: frame->name);
	g_autofree char *file = text_printable(frame->source->file ?: "");
	g_autofree char *module =
		text_printable(frame->module ? frame->module->path : without_module);

	fprintf(printer->out, "  %c %s%s%s%s\n      %s", is_culprit ? '>' : ' ',
		is_culprit ? style->bold : "", function, style->reset,
		frame->is_inlined ? " (inlined)" : "", style->dim);
	if (*file && frame->source->line)
		fprintf(printer->out, "%s:%u, in ", file, frame->source->line);
	else if (*file)
		fprintf(printer->out, "%s, in ", file);
	fputs(module, printer->out);
	if (!frame->source->function && frame->module && frame->module->build_id) {
		g_autofree char *build_id = text_printable(frame->module->build_id);

		fprintf(printer->out, ", build id %s", build_id);
	}
	fprintf(printer->out, "%s\n", style->reset);
}

void print_site_in_full(const struct printer *printer, const struct view_process *process,
			const struct view_site *site)
{
	const struct site *figures = site->figures;
	g_autofree char *title = g_strdup_printf("SITE #%u", site->number);
	g_autofree char *label = call_label(&site->call, 0);

	print_heading(printer, title, "%s", label);
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
		const uint64_t value = figure_or(metric_value(metric, figures), UNMEASURED);
		const uint64_t whole =
			raw_add(process->shown.of[metric], process->hidden.of[metric]);

		if (metric == METRIC_LOST_BYTES && value == UNMEASURED)
			continue;

		fprintf(printer->out, "  %-22s%*s  ", metric_specs[metric].title, AMOUNT_COLUMNS,
			site_amount(printer, metric, value).text);
		if (raw_or_zero(value))
			print_margin(printer, figures, metric);
		if (whole != UNMEASURED)
			fprintf(printer->out, "%s of the process's",
				format_share(value, whole).text);
		fputc('\n', printer->out);
	}
	fputs("  Live: ", printer->out);
	print_live_facts(printer, process->process, figures);
	if (figure_or_zero(figures->pinned_bytes))
		fprintf(printer->out, "; they keep %s of free memory resident",
			format_measured_size(figures->pinned_bytes).text);
	fputc('\n', printer->out);

	print_heading(printer, "STACK", "%s",
		      !site->call.stack ? "none was taken for these allocations"
		      : figures->stack_complete
			      ? "whole, innermost first"
			      : "innermost first; it ends early, so callers are missing");
	for (const struct view_stack *at = site->call.stack; at; at = at->caller)
		print_frame(printer, at->frame, at == site->call.culprit);
	print_chart(printer, AXIS_SIZE, &(struct chart_column){ "allocated", &figures->sizes }, 1);
	print_chart(printer, AXIS_LIFETIME, &(struct chart_column){ "freed", &figures->lifetimes },
		    1);
}
