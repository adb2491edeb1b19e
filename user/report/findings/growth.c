#include "report/findings/parts.h"

#include "report/findings/footprint.h"
#include "report/view/runtimes.h"

#define MAX_GROWING_NAMED 3

static uint64_t magnitude(int64_t value)
{
	return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

static uint64_t growth_of(const struct site *site)
{
	return site->trend == TREND_GROWING ? MAX(magnitude(site->growth_bytes_per_minute), 1) : 0;
}

static void add_grower(GArray *findings, const struct view *view, const struct process *process,
		       const struct site_groups *groups, const struct site_group *group)
{
	const struct site_sum *sum = &group->sum;
	const bool never_freed = sum->live_blocks == sum->of[METRIC_ALLOCATIONS];
	const char *about = profile_is_estimated(view->profile) ? "~" : "";
	g_autofree char *name = site_group_name(group);
	g_autoptr(GString) text = g_string_new(NULL);

	if (process->growth.freed_at_exit &&
	    sum->of[METRIC_LIVE_BYTES] < sum->of[METRIC_BYTES_AT_PEAK] / 2) {
		g_string_printf(text, "gained %s%s/min until the exit freed it.", about,
				format_size(group->weight).text);
	} else {
		g_string_printf(text, "gains %s%s/min%s holds %s%s%s.", about,
				format_size(group->weight).text, never_freed ? "," : " and", about,
				format_size(sum->of[METRIC_LIVE_BYTES]).text,
				never_freed ? " and has never freed a block" : "");
		findings_describe_fate(text, process, group);
	}
	site_group_describe_stack(text, groups, group);
	findings_add(findings, FINDING_WARNING, site_group_first(group)->number, "Growing: %s %s",
		     name, text->str);
}

/* These two return the rate that they have accounted for. */
static uint64_t add_growing_sites(GArray *findings, const struct view *view,
				  const struct view_process *shown)
{
	AUTO(site_groups) *growers = site_groups_new(shown, growth_of);
	uint64_t rate = 0, rest_rate = 0, rest_sites = 0;

	for (guint i = 0; i < growers->groups->len; i++) {
		const struct site_group *group = growers->groups->pdata[i];

		rate += group->weight;
		if (i < MAX_GROWING_NAMED) {
			add_grower(findings, view, shown->process, growers, group);
			continue;
		}
		rest_rate += group->weight;
		rest_sites += group->sum.sites;
	}
	if (rest_sites)
		findings_add(findings, FINDING_WARNING, 0, "Growing: %s, by %s/min in all.",
			     count_of(rest_sites, "more site").text, format_size(rest_rate).text);
	if (rate && !process_footprint_leaks(shown->process))
		findings_add_remedy(findings, growers->groups->pdata[0]);
	return rate;
}

static void add_mapping_remedy(GArray *findings, const struct view_process *shown, const char *name)
{
	const char *pools = runtime_pools_hint(shown);

	/* The footprint's own findings know what kind of mapping it is. */
	if (findings_count(findings, ROLE_NEXT) || process_footprint_leaks(shown->process))
		return;
	if (pools)
		findings_add_next(findings, "%s", pools);
	else
		findings_add_next(findings, "Find out why %s does not unmap what it maps.", name);
}

static uint64_t mapping_growth(const struct process *process)
{
	uint64_t rate = 0;

	FOR_EACH(const struct map_site, site, process->map_sites)
		rate += site->trend == TREND_GROWING ? magnitude(site->growth_bytes_per_minute) : 0;
	return rate;
}

static uint64_t add_growing_mappings(GArray *findings, const struct view *view,
				     const struct view_process *shown)
{
	const struct map_site *fastest = NULL;
	const uint64_t rate = mapping_growth(shown->process);
	uint64_t sites = 0;
	struct view_call call;

	FOR_EACH(const struct map_site, site, shown->process->map_sites) {
		if (site->trend != TREND_GROWING)
			continue;
		sites++;
		if (!fastest || site->growth_bytes_per_minute > fastest->growth_bytes_per_minute)
			fastest = site;
	}
	if (!fastest || !view_resolve(view, fastest->stack, &call))
		return rate;

	g_autoptr(GString) name = findings_name_call(&call);
	const struct runtime *pools = runtime_of_pools(fastest, &call);

	add_mapping_remedy(findings, shown, name->str);
	/* A pool is charged to whichever code finds the others full. */
	if (pools) {
		findings_add(
			findings, FINDING_WARNING, 0,
			"Growing: the pools in which %s keeps small objects gain %s/min. %s needed "
			"the most new pools, but other code may keep the objects.",
			pools->title, format_size(rate).text, name->str);
		return rate;
	}
	if (sites > 1)
		g_string_append_printf(name, " (and %s)", count_of(sites - 1, "more site").text);
	findings_add(findings, FINDING_WARNING, 0, "Growing: %s gains %s/min %s.", name->str,
		     format_size(rate).text,
		     call_starts_thread(&call)
			     ? "of address space for threads' stacks, little of which is resident"
			     : "in direct mappings, past malloc");
	return rate;
}

void findings_add_growth(GArray *findings, const struct view *view,
			 const struct view_process *shown)
{
	const struct growth *growth = &shown->process->growth;
	const guint earlier = findings_count(findings, ROLE_VERDICT);
	const uint64_t all = view_growth_per_minute(shown);
	const uint64_t filling = figure_or_zero(growth->filling_bytes_per_minute);
	const uint64_t hidden = view_hidden_growth_per_minute(shown);
	const bool maps_most = mapping_growth(shown->process) > all / 2;
	uint64_t named = maps_most ? add_growing_mappings(findings, view, shown) : 0;

	named += add_growing_sites(findings, view, shown);
	named += maps_most ? 0 : add_growing_mappings(findings, view, shown);

	const uint64_t rest = all - MIN(all, named);

	if (filling && rest > filling / 2)
		findings_add(findings, FINDING_WARNING, 0,
			     "Growing: a large block is filling, by %s/min. Its size stays the "
			     "same, while more of its pages become resident.",
			     format_size(filling).text);
	else if (rest > all / 10)
		findings_add(findings, FINDING_WARNING, 0,
			     growth->freed_at_exit ? "The heap grew by %s/min until the exit freed "
						     "it, so look at who held the peak."
			     : named ? "Growing: other blocks, by %s/min. No one site stands out."
				     : "Growing: the heap as a whole grows by %s/min.",
			     format_size(rest).text);
	if (hidden)
		findings_add(findings, FINDING_FACT, 0, "Hidden sites grow by %s/min.",
			     format_size(hidden).text);
	if (all && !findings_count(findings, ROLE_NEXT) && !named &&
	    shown->process->ending == ENDING_RUNNING)
		findings_add_next(findings, "Run `heaptap scan %d` to see what holds the heap.",
				  shown->process->pid);
	if (findings_count(findings, ROLE_VERDICT) > earlier + 1 &&
	    !process_footprint_leaks(shown->process))
		findings_add(findings, FINDING_FACT, 0, "In all, the process %s.",
			     growth_phrase(*growth).text);
}

/* The deepest fall of the live heap: the part of the heap that varies with the load. */
static uint64_t swing_bytes(const struct process *process)
{
	uint64_t highest = 0, swing = 0;

	FOR_EACH(const struct timeline_sample, sample, process->timeline) {
		if (sample->live_bytes == UNMEASURED)
			continue;
		highest = MAX(highest, sample->live_bytes);
		swing = MAX(swing, highest - sample->live_bytes);
	}
	return swing;
}

static void describe_net_growth(GString *text, const struct process *process)
{
	const int64_t growth = signed_figure_or(process->net_growth_bytes, 0);
	const int64_t rate = signed_figure_or(process->net_growth_bytes_per_minute, 0);
	const uint64_t swing = swing_bytes(process);
	const bool is_noisy = swing > magnitude(growth) / 4;

	g_string_append_printf(text, "%s%s", growth < 0 ? "-" : "",
			       format_size(magnitude(growth)).text);
	if (!is_noisy && rate > 0 && growth > 0 &&
	    !is_measured(process->growth.smallest_leak_bytes_per_minute))
		g_string_append_printf(text, " (%s/min)", format_size(rate).text);
	if (figure_or_zero(process->totals.unmatched_frees) &&
	    is_measured(process->unmatched_bytes))
		g_string_append_printf(
			text, ", with %s freed in %s",
			format_measured_size(process->unmatched_bytes).text,
			count_of(figure_or_zero(process->totals.unmatched_frees), "older block")
				.text);
	if (is_noisy && growth > 0)
		g_string_append_printf(text, ". Up to %s comes and goes with the work in hand",
				       format_size(swing).text);
}

void findings_add_net_growth(GArray *findings, const struct process *process)
{
	const uint64_t older = figure_or_zero(process->totals.unmatched_frees);
	const char *start = process->origin == ORIGIN_ATTACH ? "attach" : "fork";
	g_autoptr(GString) text = g_string_new(NULL);

	if (process->origin == ORIGIN_EXEC || (process->origin == ORIGIN_FORK && !older))
		return;
	if (is_measured(process->net_growth_bytes)) {
		describe_net_growth(text, process);
		findings_add(findings, FINDING_FACT, 0, "Net growth since the %s: %s.", start,
			     text->str);
	} else if (older) {
		findings_add(findings, FINDING_FACT, 0,
			     "Net growth is unknown: it freed %s from before the %s, of unknown "
			     "size. New blocks that only replace those are no growth.",
			     count_of(older, "block").text, start);
	}
}
