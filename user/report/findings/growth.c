#include "report/findings/parts.h"

#define MAX_GROWING_NAMED 3
#define MAX_CALLERS_NAMED 2
#define CALLERS_COMPARED 16
#define MIN_RISING_BYTES (64 * KIB)

/* The growing sites of one function: a container's nodes, their contents and its table. */
struct grower {
	const struct view_site *first;
	struct site_sum sum;
	uint64_t bytes_per_minute;
	const char *callers[CALLERS_COMPARED]; /* of the first; NULL unless all the sites have it */
};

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

static void add_grower(GArray *findings, const struct view *view, const struct grower *grower)
{
	const struct site_sum *sum = &grower->sum;
	const bool never_freed = sum->live_blocks == sum->of[METRIC_ALLOCATIONS];
	const char *about = profile_is_estimated(view->profile) ? "~" : "";
	g_autoptr(GString) text = g_string_new(NULL);

	g_string_printf(text, "Growing: %s (#%u",
			culprit_name(grower->first) ?: "code with no stack", grower->first->number);
	if (sum->sites > 1)
		g_string_append_printf(text, " and %s", count_of(sum->sites - 1, "more site").text);
	g_string_append_printf(text, ") gains %s%s/min%s holds %s%s%s.", about,
			       format_size(grower->bytes_per_minute).text,
			       never_freed ? "," : " and", about,
			       format_size(sum->of[METRIC_LIVE_BYTES]).text,
			       never_freed ? " and has never freed a block" : "");
	describe_callers(text, grower);
	findings_add(findings, FINDING_WARNING, grower->first->number, "%s", text->str);
}

static bool was_judged(const struct view_process *shown)
{
	FOR_EACH(const struct view_site, site, shown->sites)
		if (site->figures->trend != TREND_UNKNOWN)
			return true;
	return false;
}

const struct view_site *findings_largest_rising(const struct view_process *shown)
{
	const struct view_site *largest = NULL;
	uint64_t most = MAX(MIN_RISING_BYTES, shown->process->totals.live_bytes / 100);

	FOR_EACH(const struct view_site, site, shown->sites) {
		if (site->figures->trend == TREND_UNKNOWN && site->call.stack &&
		    site->figures->live_bytes > most) {
			largest = site;
			most = site->figures->live_bytes;
		}
	}
	return was_judged(shown) ? largest : NULL;
}

bool findings_rule_out_growth(const struct view *view, const struct view_process *shown)
{
	const struct profile *profile = view->profile;

	return profile->has_stacks && !profile_is_estimated(profile) && !shown->hidden.sites &&
	       !profile->losses[LOSS_STACK_DROPPED] && !profile->losses[LOSS_RECORD_DROPPED] &&
	       was_judged(shown) && !view_process_grows(shown) && !findings_largest_rising(shown);
}

void findings_add_growth(GArray *findings, const struct view *view,
			 const struct view_process *shown)
{
	struct grower growers[MAX_GROWING_NAMED + 1] = { 0 };
	const struct grower *rest = &growers[MAX_GROWING_NAMED];

	FOR_EACH(const struct view_site, site, shown->sites) {
		if (site->figures->trend != TREND_GROWING)
			break; /* growing sites have the first numbers */
		add_to_grower(growers, site);
	}
	for (const struct grower *grower = growers; grower < rest && grower->first; grower++)
		add_grower(findings, view, grower);
	if (rest->first)
		findings_add(findings, FINDING_WARNING, 0, "Growing: %s, by %s/min in all.",
			     count_of(rest->sum.sites, "more site").text,
			     format_size(rest->bytes_per_minute).text);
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
	if (!is_noisy && rate > 0 && growth > 0)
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
