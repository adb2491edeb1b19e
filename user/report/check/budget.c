#include "report/check/budget.h"

#include <math.h>

#include "report/view/summary.h"

#define IN_REGION(spread) offsetof(struct region, spread)

static const struct budget_figure figures[] = {
	{ "allocations", METRIC_ALLOCATIONS, false, IN_REGION(allocations) },
	{ "allocated_bytes", METRIC_ALLOCATED_BYTES, true, IN_REGION(allocated_bytes) },
	{ "frees", METRIC_ALLOCATIONS, false, IN_REGION(frees) },
	{ "freed_bytes", METRIC_ALLOCATED_BYTES, true, IN_REGION(freed_bytes) },
	{ "failed", METRIC_NOT_CHOSEN, false, 0 },
	{ "unmatched_frees", METRIC_NOT_CHOSEN, false, 0 },
	{ "live_blocks", METRIC_LIVE_BYTES, false, 0 },
	{ "live_bytes", METRIC_LIVE_BYTES, true, 0 },
	{ "lost_blocks", METRIC_LOST_BYTES, false, 0 },
	{ "lost_bytes", METRIC_LOST_BYTES, true, 0 },
	{ "peak_bytes", METRIC_BYTES_AT_PEAK, true, IN_REGION(peak_bytes) },
	{ "peak_rss_bytes", METRIC_BYTES_AT_PEAK, true, 0 },
};

static struct error *parse_figure(const char *name, struct budget *budget)
{
	g_autoptr(GString) known = g_string_new(NULL);

	for (size_t i = 0; i < G_N_ELEMENTS(figures); i++) {
		if (budget->region && !figures[i].region_offset)
			continue;
		if (g_str_equal(name, figures[i].name)) {
			budget->figure = &figures[i];
			return NULL;
		}
		g_string_append_printf(known, "%s%s", known->len ? ", " : "", figures[i].name);
	}
	return error_hint(
		error_usage("'%s' is not a figure%s", name, budget->region ? " of regions" : ""),
		"choose from %s", known->str);
}

static struct error *parse_limit(const char *text, struct budget *budget)
{
	const bool is_relative = *text == '+';

	if (strchr(text, '%')) {
		budget->kind = BUDGET_PERCENT_MORE;
		if (!is_relative)
			return error_hint(
				error_usage("a percentage must start with +, and '%s' does not",
					    text),
				"write +5%% for at most 5%% more than the baseline");
		return parse_percent(text + 1, &budget->percent);
	}
	budget->kind = is_relative ? BUDGET_AMOUNT_MORE : BUDGET_ABSOLUTE;
	return (budget->figure->is_bytes ? parse_size : parse_count)(text + is_relative,
								     &budget->amount);
}

struct error *budget_parse(const char *text, struct budget *out)
{
	/* A region's name may hold either separator. */
	const char *equals = strrchr(text, '=');

	*out = (struct budget){ 0 };
	if (!equals)
		return error_usage(
			"'%s' is not a budget such as peak_bytes=64M or allocations=+5%%", text);
	out->name = g_strstrip(g_strndup(text, equals - text));

	const char *colon = strrchr(out->name, ':');
	g_autofree char *limit = g_strstrip(g_strdup(equals + 1));

	out->region = colon ? g_strndup(out->name, colon - out->name) : NULL;
	TRY(parse_figure(colon ? colon + 1 : out->name, out));
	return error_prefix(parse_limit(limit, out), "%s", out->name);
}

void budget_clear(struct budget *budget)
{
	g_free(budget->name);
	g_free(budget->region);
}

static struct error *measure_region(const struct budget *budget, const struct view *view,
				    uint64_t *out)
{
	bool is_found = false;

	*out = 0;
	FOR_EACH(const struct view_process, shown, view->processes) {
		FOR_EACH(const struct region, region, shown->process->regions) {
			if (!g_str_equal(region->name, budget->region))
				continue;
			*out = MAX(*out, G_STRUCT_MEMBER(struct spread, region,
							 budget->figure->region_offset)
						 .max);
			is_found = true;
		}
	}
	if (view->profile->losses[LOSS_MARK_DROPPED])
		return error_hint(error_new("some passes through regions were lost"),
				  "trace with --stacks none");
	if (!is_found)
		return error_hint(
			error_new("no pass through a region '%s' was seen", budget->region),
			"'heaptap report' lists the regions");
	return NULL;
}

static struct totals hidden_totals(const struct view *view)
{
	struct totals hidden = ZERO_TOTALS;
	uint64_t lost_blocks = 0, lost_bytes = 0;

	FOR_EACH(const struct view_process, shown, view->processes) {
		hidden.allocations += shown->hidden.of[METRIC_ALLOCATIONS];
		hidden.allocated_bytes += shown->hidden.of[METRIC_ALLOCATED_BYTES];
		hidden.live_blocks += shown->hidden.live_blocks;
		hidden.live_bytes += shown->hidden.of[METRIC_LIVE_BYTES];
		lost_blocks += raw_or_zero(shown->hidden.lost_blocks);
		lost_bytes += raw_or_zero(shown->hidden.of[METRIC_LOST_BYTES]);
	}
	hidden.lost_blocks = figure_of(lost_blocks);
	hidden.lost_bytes = figure_of(lost_bytes);
	hidden.frees = hidden.allocations - hidden.live_blocks;
	hidden.freed_bytes = hidden.allocated_bytes - hidden.live_bytes;
	return hidden;
}

static uint64_t measure_total(const struct budget *budget, const struct view *view)
{
	const struct field *field = field_find(totals_fields, budget->figure->name);
	const struct totals hidden = hidden_totals(view);
	struct summary summary = summary_of(view);
	const uint64_t total = field ? field_get(field, &summary.totals) : summary.peak_rss_bytes;

	summary_clear(&summary);
	return field && total != UNMEASURED ? total - MIN(total, field_get(field, &hidden)) : total;
}

static struct error *explain_unsearched(const struct budget *budget, const struct view *view)
{
	FOR_EACH(const struct view_process, shown, view->processes) {
		const struct process *process = shown->process;

		if (is_measured(process->totals.lost_bytes) || process->ending == ENDING_EXEC)
			continue;
		if (is_measured(process->scan.blocks))
			return error_hint(
				error_new("%s was not measured: %s (pid %d) has blocks that no "
					  "pointer leads to, and their sizes were not recorded",
					  budget->name, process->name, process->pid),
				"trace with stacks");
		return error_hint(
			error_new(
				"%s was not measured: %s (pid %d) was not searched for lost blocks",
				budget->name, process->name, process->pid),
			process->ending == ENDING_KILLED
				? "a process must exit to be searched; --process picks the others"
				: "trace without --no-leak-check, or see 'heaptap report' for "
				  "another cause");
	}
	return error_new("%s was not measured", budget->name);
}

struct error *budget_measure(const struct budget *budget, const struct view *view, uint64_t *out)
{
	if (budget->region)
		TRY(measure_region(budget, view, out));
	else
		*out = measure_total(budget, view);
	if (*out == UNMEASURED && budget->figure->metric == METRIC_LOST_BYTES)
		return explain_unsearched(budget, view);
	return *out == UNMEASURED ? error_new("%s was not measured", budget->name) : NULL;
}

uint64_t budget_limit(const struct budget *budget, uint64_t baseline)
{
	if (budget->kind == BUDGET_ABSOLUTE)
		return budget->amount;

	/* The nudge keeps a percentage that binary cannot hold, such as 0.3, whole. */
	const long double more =
		budget->kind == BUDGET_AMOUNT_MORE
			? budget->amount
			: floorl((long double)baseline * budget->percent / 100 + 1e-6L);

	return (uint64_t)MIN(baseline + more, 0x1p63L);
}
