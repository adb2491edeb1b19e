#include "report/findings.h"

#include "base/clock.h"
#include "report/phrases.h"
#include "report/runtimes.h"

#define MAX_GROWING_NAMED 3
#define MIN_PEAK_SHARE 0.25
#define MIN_NOTABLE_BYTES (16 * MIB)
#define MIN_FREE_SHARE 0.25
#define MIN_CHURN_BLOCKS 10000
#define MIN_CHURN_SHARE 0.1

/* "parse (#3)", or "libz.so+0x1234 under parse (#3 and 2 more sites)". */
static char *name_of(const struct view_site *site, uint64_t more_sites)
{
	const struct view_stack *culprit = site->call.culprit;
	const struct view_stack *named = view_first_named(culprit);
	GString *name = g_string_new(culprit ? culprit->frame->name : "code with no stack");

	if (culprit && named && named != culprit)
		g_string_append_printf(name, " under %s", named->frame->name);
	g_string_append_printf(name, " (#%u%s%s)", site->number, more_sites ? " and " : "",
			       more_sites ? count_of(more_sites, "more site").text : "");
	return g_string_free(name, FALSE);
}

/* NULL if no site with a stack has any. */
static const struct view_site *largest_site(const struct view_process *process, enum metric metric)
{
	const struct view_site *largest = NULL;
	uint64_t most = 0;

	FOR_EACH(const struct view_site, site, process->sites) {
		const uint64_t value = figure_or_zero(metric_value(metric, site->figures));

		if (site->call.stack && value > most) {
			largest = site;
			most = value;
		}
	}
	return largest;
}

static void describe_rss(GString *text, const struct memory_reading *memory)
{
	if (memory->rss_bytes != UNMEASURED && memory->peak_rss_bytes != UNMEASURED)
		g_string_append_printf(text, " RSS peaked at %s and ended at %s.",
				       format_size(memory->peak_rss_bytes).text,
				       format_size(memory->rss_bytes).text);
}

static void add_peak(GArray *findings, const struct view *view, const struct process *process)
{
	const char *about = view->profile->totals_estimated ? "~" : "";
	g_autoptr(GString) text = g_string_new(NULL);

	g_string_printf(text, "%s peaked at %s%s",
			process->origin == ORIGIN_ATTACH ? "New blocks"
			: process->origin == ORIGIN_FORK ? "Blocks since the fork"
							 : "Heap",
			about,
			metric_format(METRIC_BYTES_AT_PEAK, process->totals.peak_bytes).text);
	if (process->peak_ns != UNMEASURED && process->totals.peak_bytes)
		g_string_append_printf(
			text, " (%s in)",
			format_duration(process_age_ns(process, process->peak_ns)).text);
	g_string_append_printf(text, " and ended at %s%s.", about,
			       format_size(process->totals.live_bytes).text);
	describe_rss(text, &process->memory);
	findings_add(findings, FINDING_FACT, 0, "%s", text->str);
}

static uint64_t magnitude(int64_t value)
{
	return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

/* New blocks that replace older ones are no growth, so after an attach this is the headline. */
static void add_net_growth(GArray *findings, const struct process *process)
{
	const struct short_text older = format_count(process->totals.unmatched_frees);
	const char *start = process->origin == ORIGIN_ATTACH ? "attach" : "fork";
	const int64_t growth = process->net_growth_bytes;
	const int64_t rate = process->net_growth_bytes_per_minute;

	if (growth == UNMEASURED_SIGNED) {
		if (process->totals.unmatched_frees)
			findings_add(
				findings, FINDING_FACT, 0,
				"Net growth is unknown: %s blocks from before the %s were freed, "
				"of unknown sizes, so live blocks may only have replaced them.",
				older.text, start);
		return;
	}

	g_autoptr(GString) text = g_string_new(NULL);

	g_string_printf(text, "Net growth since the %s: %s%s", start, growth < 0 ? "-" : "",
			format_size(magnitude(growth)).text);
	if (rate != UNMEASURED_SIGNED && rate && (rate < 0) == (growth < 0))
		g_string_append_printf(text, " (%s%s/min)", rate < 0 ? "-" : "",
				       format_size(magnitude(rate)).text);
	if (process->totals.unmatched_frees && process->unmatched_bytes != UNMEASURED)
		g_string_append_printf(text, ", with %s freed in %s older blocks",
				       format_size(process->unmatched_bytes).text, older.text);
	findings_add(findings, FINDING_FACT, 0, "%s.", text->str);
}

/* The growing sites of one function: a container's nodes, their contents and its table. */
struct grower {
	const struct view_site *first;
	struct site_sum sum;
	uint64_t bytes_per_minute;
};

static const char *culprit_name(const struct view_site *site)
{
	return site->call.culprit ? site->call.culprit->frame->name : NULL;
}

/* The last of the growers takes all the sites that the others do not. */
static void add_to_grower(struct grower *growers, const struct view_site *site)
{
	struct grower *grower = growers;

	while (grower < growers + MAX_GROWING_NAMED && grower->first &&
	       culprit_name(grower->first) != culprit_name(site))
		grower++;
	grower->first = grower->first ?: site;
	grower->bytes_per_minute += magnitude(site->figures->growth_bytes_per_minute);
	site_sum_add(&grower->sum, site->figures);
}

static void add_grower(GArray *findings, const struct view *view, const struct grower *grower)
{
	const struct site_sum *sum = &grower->sum;
	const bool never_freed = sum->live_blocks == sum->of[METRIC_ALLOCATIONS];
	const char *about = view->profile->sample_bytes ? "~" : "";
	g_autofree char *name = name_of(grower->first, sum->sites - 1);

	findings_add(findings, FINDING_WARNING, grower->first->number,
		     "Growing: %s gains %s%s/min%s holds %s%s%s.", name, about,
		     format_size(grower->bytes_per_minute).text, never_freed ? "," : " and", about,
		     format_size(sum->of[METRIC_LIVE_BYTES]).text,
		     never_freed ? " and has never freed a block" : "");
}

static bool saw_every_site(const struct view *view, const struct view_process *process)
{
	const struct profile *profile = view->profile;

	return profile->has_stacks && !profile->sample_bytes && !process->hidden.sites &&
	       !profile->losses[LOSS_STACK_DROPPED] && !profile->losses[LOSS_RECORD_DROPPED];
}

static void add_growth(GArray *findings, const struct view *view,
		       const struct view_process *process)
{
	struct grower growers[MAX_GROWING_NAMED + 1] = { 0 };
	const struct grower *rest = &growers[MAX_GROWING_NAMED];
	bool was_judged = false;

	FOR_EACH(const struct view_site, site, process->sites) {
		was_judged |= site->figures->trend != TREND_UNKNOWN;
		if (site->figures->trend == TREND_GROWING)
			add_to_grower(growers, site);
		else if (was_judged)
			break; /* growing sites have the first numbers */
	}
	for (const struct grower *grower = growers; grower < rest && grower->first; grower++)
		add_grower(findings, view, grower);
	if (rest->first)
		findings_add(findings, FINDING_WARNING, 0, "Growing: %s, by %s/min in all.",
			     count_of(rest->sum.sites, "more site").text,
			     format_size(rest->bytes_per_minute).text);
	if (!growers->first && was_judged && saw_every_site(view, process))
		findings_add(findings, FINDING_FACT, 0, "No site grows steadily.");
}

static void add_peak_holder(GArray *findings, const struct view_process *process)
{
	const struct view_site *site = largest_site(process, METRIC_BYTES_AT_PEAK);
	const uint64_t peak = process->process->totals.peak_bytes;

	if (!site || site->figures->trend == TREND_GROWING ||
	    site->figures->bytes_at_peak < MIN_PEAK_SHARE * peak)
		return;

	g_autofree char *name = name_of(site, 0);

	findings_add(findings, FINDING_FACT, site->number, "%s of the peak was held by %s.",
		     format_share(site->figures->bytes_at_peak, peak).text, name);
}

static void add_churn(GArray *findings, const struct view_process *process)
{
	const struct view_site *site = largest_site(process, METRIC_TEMPORARY);
	const uint64_t allocations = process->process->totals.allocations;

	if (!site ||
	    site->figures->temporary < MAX(MIN_CHURN_BLOCKS, MIN_CHURN_SHARE * allocations))
		return;

	g_autofree char *name = name_of(site, 0);

	findings_add(findings, FINDING_ADVICE, site->number,
		     "Churn: %s made %s blocks that were freed at once, %s of all allocations. "
		     "Reuse a buffer there, or size it ahead.",
		     name, format_count(site->figures->temporary).text,
		     format_share(site->figures->temporary, allocations).text);
}

static void add_mappings(GArray *findings, const struct process *process)
{
	uint64_t mapped = 0;

	FOR_EACH(const struct map_site, site, process->map_sites)
		mapped += site->live_bytes;
	if (mapped > MAX(MIN_NOTABLE_BYTES, process->totals.peak_bytes))
		findings_add(findings, FINDING_FACT, 0,
			     "The program holds %s that it mapped itself, past malloc: more than "
			     "its heap.",
			     format_size(mapped).text);
}

static void add_free_memory(GArray *findings, const struct memory_reading *memory)
{
	const uint64_t bytes = figure_or_zero(memory->ledger.heap_free);

	if (bytes >= MAX(MIN_NOTABLE_BYTES, MIN_FREE_SHARE * memory->rss_bytes))
		findings_add(findings, FINDING_FACT, 0,
			     "%s of the RSS, %s, is free memory that the allocator still holds.",
			     format_share(bytes, memory->rss_bytes).text, format_size(bytes).text);
}

static void add_hidden(GArray *findings, const char *cause, const struct site_sum *sum)
{
	if (sum->sites)
		findings_add(findings, FINDING_FACT, 0, "%s %s, with %s and %s live.", cause,
			     count_of(sum->sites, "site").text,
			     count_of(sum->of[METRIC_ALLOCATIONS], "allocation").text,
			     format_size(sum->of[METRIC_LIVE_BYTES]).text);
}

static void add_ending(GArray *findings, const struct process *process)
{
	g_autofree char *ending = process_ending(process);

	if (process_crashed(process))
		findings_add(findings, FINDING_WARNING, 0,
			     "The process %s. What is shown as live is what it held then.", ending);
	if (process->totals.failed)
		findings_add(findings, FINDING_WARNING, 0, "%s failed.",
			     count_of(process->totals.failed, "allocation").text);
}

GArray *findings_about_process(const struct view *view, const struct view_process *shown)
{
	const struct process *process = shown->process;
	GArray *findings = findings_new();

	if (process->untraced_reason) {
		findings_add(findings, FINDING_WARNING, 0, "Not traced: %s",
			     process->untraced_reason);
		return findings;
	}
	if (process->origin == ORIGIN_ATTACH ||
	    (process->origin == ORIGIN_FORK && process->totals.unmatched_frees))
		add_net_growth(findings, process);
	add_peak(findings, view, process);
	add_ending(findings, process);
	add_growth(findings, view, shown);
	add_peak_holder(findings, shown);
	add_churn(findings, shown);
	add_mappings(findings, process);
	add_free_memory(findings, &process->memory);
	if (shown->hidden.sites == shown->suppressed.sites)
		add_hidden(findings, "Suppressions hide", &shown->suppressed);
	else
		add_hidden(findings, "The filters hide", &shown->hidden);

	const char *pools = runtime_pools_hint(shown);

	if (pools)
		findings_add(findings, FINDING_ADVICE, 0, "%s", pools);
	return findings;
}
