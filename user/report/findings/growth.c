#include "report/findings/parts.h"

#define MAX_GROWING_NAMED 3
#define MAX_CALLERS_NAMED 2
#define CALLERS_COMPARED 16

/* The growing sites of one function: a container's nodes, their contents and its table. */
struct grower {
	const struct view_site *first;
	struct site_sum sum;
	uint64_t bytes_per_minute;
	const char *callers[CALLERS_COMPARED]; /* of the first; NULL unless all the sites have it */
};

DEFINE_LARGEST_FIRST(fastest_first, struct grower, bytes_per_minute)

static uint64_t magnitude(int64_t value)
{
	return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

static const char *culprit_name(const struct view_site *site)
{
	return site->call.culprit ? site->call.culprit->frame->name : NULL;
}

static void name_callers(struct grower *grower)
{
	const struct view_stack *at = grower->first->call.culprit;
	bool skipped_code;

	for (size_t i = 0; at && i < CALLERS_COMPARED; i++) {
		at = view_next_caller(at, &skipped_code);
		grower->callers[i] = at && at->frame->source->function ? at->frame->name : NULL;
	}
}

static void keep_shared_callers(struct grower *grower, const struct view_site *site)
{
	for (size_t i = 0; i < CALLERS_COMPARED; i++) {
		const struct view_stack *at = site->call.culprit;

		while (grower->callers[i] && at && at->frame->name != grower->callers[i])
			at = at->caller;
		if (!at)
			grower->callers[i] = NULL;
	}
}

/* The last of the growers takes all the sites that the others do not. */
static void add_to_grower(struct grower *growers, const struct view_site *site)
{
	struct grower *grower = growers;

	while (grower < growers + MAX_GROWING_NAMED && grower->first &&
	       culprit_name(grower->first) != culprit_name(site))
		grower++;
	if (grower->first) {
		keep_shared_callers(grower, site);
	} else {
		grower->first = site;
		name_callers(grower);
	}
	grower->bytes_per_minute += magnitude(site->figures->growth_bytes_per_minute);
	site_sum_add(&grower->sum, site->figures);
}

/* The culprit is often a string or table routine, and only its callers tell whose data it is. */
static void describe_callers(GString *text, const struct grower *grower)
{
	unsigned named = 0;

	for (size_t i = 0; i < CALLERS_COMPARED && named < MAX_CALLERS_NAMED; i++)
		if (grower->callers[i])
			g_string_append_printf(text, "%s%s", named++ ? " < " : " Called under ",
					       grower->callers[i]);
	if (named)
		g_string_append_c(text, '.');
}

static void add_grower(GArray *findings, const struct view *view, const struct process *process,
		       const struct grower *grower)
{
	const struct site_sum *sum = &grower->sum;
	const bool never_freed = sum->live_blocks == sum->of[METRIC_ALLOCATIONS];
	const char *about = profile_is_estimated(view->profile) ? "~" : "";
	g_autoptr(GString) text = g_string_new(NULL);

	g_string_printf(text, "Growing: %s (#%u",
			culprit_name(grower->first) ?: "code with no stack", grower->first->number);
	if (sum->sites > 1)
		g_string_append_printf(text, " and %s", count_of(sum->sites - 1, "more site").text);
	if (process->growth.freed_at_exit &&
	    sum->of[METRIC_LIVE_BYTES] < sum->of[METRIC_BYTES_AT_PEAK] / 2)
		g_string_append_printf(text, ") gained %s%s/min until the exit freed it.", about,
				       format_size(grower->bytes_per_minute).text);
	else
		g_string_append_printf(text, ") gains %s%s/min%s holds %s%s%s.", about,
				       format_size(grower->bytes_per_minute).text,
				       never_freed ? "," : " and", about,
				       format_size(sum->of[METRIC_LIVE_BYTES]).text,
				       never_freed ? " and has never freed a block" : "");
	describe_callers(text, grower);
	findings_add(findings, FINDING_WARNING, grower->first->number, "%s", text->str);
}

/* These two return the rate that they have accounted for. */
static uint64_t add_growing_sites(GArray *findings, const struct view *view,
				  const struct view_process *shown)
{
	struct grower growers[MAX_GROWING_NAMED + 1] = { 0 };
	const struct grower *rest = &growers[MAX_GROWING_NAMED];
	uint64_t rate = 0;

	FOR_EACH(const struct view_site, site, shown->sites) {
		if (site->figures->trend != TREND_GROWING)
			break; /* growing sites have the first numbers */
		add_to_grower(growers, site);
		rate += magnitude(site->figures->growth_bytes_per_minute);
	}
	qsort(growers, MAX_GROWING_NAMED, sizeof(*growers), fastest_first);
	for (const struct grower *grower = growers; grower < rest; grower++)
		if (grower->first)
			add_grower(findings, view, shown->process, grower);
	if (rest->first)
		findings_add(findings, FINDING_WARNING, 0, "Growing: %s, by %s/min in all.",
			     count_of(rest->sum.sites, "more site").text,
			     format_size(rest->bytes_per_minute).text);
	return rate;
}

static uint64_t add_growing_mappings(GArray *findings, const struct view *view,
				     const struct process *process)
{
	const struct map_site *fastest = NULL;
	uint64_t rate = 0, sites = 0;
	struct view_call call;

	FOR_EACH(const struct map_site, site, process->map_sites) {
		if (site->trend != TREND_GROWING)
			continue;
		rate += magnitude(site->growth_bytes_per_minute);
		sites++;
		if (!fastest || site->growth_bytes_per_minute > fastest->growth_bytes_per_minute)
			fastest = site;
	}
	if (!fastest || !view_resolve(view, fastest->stack, &call))
		return rate;

	g_autoptr(GString) name = findings_name_call(&call);

	if (sites > 1)
		g_string_append_printf(name, " (and %s)", count_of(sites - 1, "more site").text);
	findings_add(findings, FINDING_WARNING, 0,
		     "Growing: %s gains %s/min in direct mappings, past malloc.", name->str,
		     format_size(rate).text);
	return rate;
}

void findings_add_growth(GArray *findings, const struct view *view,
			 const struct view_process *shown)
{
	const struct growth *growth = &shown->process->growth;
	const guint earlier = findings->len;
	const uint64_t all = view_growth_per_minute(shown);
	const uint64_t filling = figure_or_zero(growth->filling_bytes_per_minute);
	const uint64_t hidden = view_hidden_growth_per_minute(shown);
	uint64_t named = add_growing_sites(findings, view, shown);

	named += add_growing_mappings(findings, view, shown->process);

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
	if (findings->len > earlier + 1)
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
