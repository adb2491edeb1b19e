/* The two answers other than "it grows". Silence about growth would be read as its absence. */
#include "report/findings/parts.h"

#include "report/findings/footprint.h"
#include "report/view/runtimes.h"

#define MAX_SUSPECTS_NAMED 2

static void add_all_clear(GArray *findings, const struct view *view, const struct growth *growth)
{
	g_autoptr(GString) text = g_string_new("Does not grow.");

	if (view->profile->has_stacks)
		g_string_append(text, " No site grows steadily.");
	if (is_measured(growth->smallest_leak_bytes_per_minute))
		g_string_append_printf(
			text, " A leak of %s/min would have shown.",
			format_measured_size(growth->smallest_leak_bytes_per_minute).text);
	findings_add(findings, FINDING_FACT, 0, "%s", text->str);
}

static uint64_t suspect_bytes(const struct site *site)
{
	return site->trend == TREND_UNKNOWN && site->stack ? site->live_bytes : 0;
}

static void describe_suspects(GString *text, const struct site_groups *suspects)
{
	uint64_t unnamed = 0;

	for (guint i = 0; i < suspects->groups->len; i++) {
		const struct site_group *group = suspects->groups->pdata[i];

		if (i >= MAX_SUSPECTS_NAMED) {
			unnamed += group->sum.sites;
			continue;
		}

		g_autofree char *name = site_group_name(group);

		g_string_append_printf(text, "%s%s holds %s", i ? "; " : " Still rising: ", name,
				       format_size(group->weight).text);
	}
	if (unnamed)
		g_string_append_printf(text, "; and %s", count_of(unnamed, "more site").text);
	g_string_append_c(text, '.');
}

static const char *doubt_sentence(enum doubt doubt)
{
	switch (doubt) {
	case DOUBT_CUT_SHORT:
		return "The overhead limit cut the trace short.";
	case DOUBT_LOST_RECORDS:
		return "A leak may have been among the records that were lost.";
	case DOUBT_OLD_BLOCKS:
		return "New blocks may only replace older ones, whose sizes are unknown.";
	case DOUBT_SITE_RISES:
		return "Some memory rises, but too little or too unevenly for a rate.";
	case DOUBT_HEAP_RISES:
		return "No site stands out, but the heap as a whole is not level.";
	case DOUBT_RSS_RISES:
		return "The blocks are level, but the RSS rises.";
	default:
		return "Too little was seen.";
	}
}

static void add_doubt(GArray *findings, const struct view_process *shown)
{
	const struct growth *growth = &shown->process->growth;
	g_autoptr(GString) text = g_string_new("Cannot tell yet whether it grows.");
	/* In the other cases, every site may be unknown. */
	AUTO(site_groups) *suspects =
		growth->doubt == DOUBT_OLD_BLOCKS || growth->doubt == DOUBT_SITE_RISES
			? site_groups_new(shown, suspect_bytes)
			: NULL;
	const struct site_group *first =
		suspects && suspects->groups->len ? suspects->groups->pdata[0] : NULL;

	if (!first || growth->doubt != DOUBT_SITE_RISES)
		g_string_append_printf(text, " %s", doubt_sentence(growth->doubt));
	if (first)
		describe_suspects(text, suspects);
	findings_add(findings, FINDING_ADVICE, first ? site_group_first(first)->number : 0, "%s",
		     text->str);
	if (is_measured(growth->suggested_trace_ns))
		findings_add_next(findings,
				  shown->process->origin == ORIGIN_ATTACH ||
						  shown->process->ending == ENDING_RUNNING
					  ? "Trace again, for %s."
					  : "To learn whether it grows, trace a run that lasts %s.",
				  format_duration(figure_or_zero(growth->suggested_trace_ns)).text);
	if (first && first->runtime)
		findings_add_next(findings, "%s", first->runtime->growth_advice);
}

bool suspects_outweigh_growers(const struct process *process)
{
	uint64_t suspected = 0, growing = 0;

	FOR_EACH(const struct site, site, process->sites) {
		/* A site that mostly frees its blocks may just be high in a swing. */
		suspected += site->live_blocks > site->allocations / 2 ? suspect_bytes(site) : 0;
		growing += site->trend == TREND_GROWING ? site->live_bytes : 0;
	}
	return growing && suspected > growing;
}

static void add_further_suspects(GArray *findings, const struct view_process *shown)
{
	AUTO(site_groups) *suspects = site_groups_new(shown, suspect_bytes);
	g_autoptr(GString) text = g_string_new("Cannot tell yet whether more grows.");

	if (!suspects->groups->len)
		return;
	describe_suspects(text, suspects);
	findings_add(findings, FINDING_ADVICE, site_group_first(suspects->groups->pdata[0])->number,
		     "%s", text->str);
}

void findings_add_verdict(GArray *findings, const struct view *view,
			  const struct view_process *shown)
{
	const struct growth *growth = &shown->process->growth;

	/* Nobody asks whether a brief command grows. */
	if (growth->doubt == DOUBT_TOO_SHORT && !view->profile->attached)
		return;
	if (process_footprint_leaks(shown->process))
		return;
	if (growth->trend == TREND_LEVEL)
		add_all_clear(findings, view, growth);
	else if (growth->doubt)
		add_doubt(findings, shown);
	else if (suspects_outweigh_growers(shown->process))
		add_further_suspects(findings, shown);
}
