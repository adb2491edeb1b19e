#include "report/findings/parts.h"

#include "report/findings/footprint.h"
#include "report/view/runtimes.h"

#define MAX_PEAK_MARGIN_PERCENT 50
#define MIN_PEAK_SHARE 0.25
#define MIN_NOTABLE_BYTES (16 * MIB)
#define MIN_RSS_SHARE 0.25
#define MIN_BURST_BYTES (4 * MIB)
#define MIN_CHURN_BLOCKS 10000
#define MIN_CHURN_SHARE 0.1

GString *findings_name_call(const struct view_call *call)
{
	g_autofree char *name = story_name(story_of_call(call));

	return g_string_new(name);
}

static char *name_site(const struct view_site *site)
{
	g_autofree char *function = story_name(story_of_call(&site->call));

	return story_name_with_sites(function, site, 1);
}

bool call_starts_thread(const struct view_call *call)
{
	for (const struct view_stack *at = call->stack; at != call->culprit; at = at->caller)
		if (strstr(at->frame->name, "pthread_create"))
			return true;
	return false;
}

const struct view_site *findings_largest_site(const struct view_process *process,
					      enum metric metric)
{
	const struct view_site *largest = NULL;
	uint64_t most = 0;

	FOR_EACH(const struct view_site, site, process->sites) {
		const uint64_t value = view_site_value(site, metric);

		if (site->call.stack && value > most) {
			largest = site;
			most = value;
		}
	}
	return largest;
}

static void add_peak(GArray *findings, const struct view *view, const struct process *process)
{
	const char *about = view->profile->totals_estimated ? "~" : "";
	const uint64_t peak_ns = process_age_ns(process, figure_or_zero(process->peak_ns));
	g_autoptr(GString) text = g_string_new(NULL);

	g_string_printf(text, "%s peaked at %s%s",
			process->origin == ORIGIN_ATTACH ? "New blocks"
			: process->origin == ORIGIN_FORK ? "Blocks since the fork"
							 : "Heap",
			about,
			metric_format(METRIC_BYTES_AT_PEAK, process->totals.peak_bytes).text);
	if (is_measured(process->peak_ns) && process->totals.peak_bytes)
		g_string_append_printf(text, " (%s in)", format_duration(peak_ns).text);
	g_string_append_printf(text, " and ended at %s%s.", about,
			       format_size(process->totals.live_bytes).text);
	if (!view->profile->attached)
		findings_describe_rss(text, process);
	findings_add(findings, FINDING_FACT, 0, "%s", text->str);
}

static void add_rss_course(GArray *findings, const struct process *process)
{
	g_autoptr(GString) text = g_string_new(NULL);

	findings_describe_rss(text, process);
	if (text->len)
		findings_add(findings, FINDING_FACT, 0, "%s", g_strchug(text->str));
}

/* After an attach the peak is news only if the process died, or if a burst came and went. */
static bool peak_is_news(const struct view_process *shown)
{
	const struct process *process = shown->process;
	const struct view_site *largest = findings_largest_site(shown, METRIC_BYTES_AT_PEAK);
	/* The highest of many rough estimates is mostly chance. */
	const bool is_rough = largest && largest->figures->samples &&
			      metric_margin_percent(METRIC_BYTES_AT_PEAK, largest->figures) >
				      MAX_PEAK_MARGIN_PERCENT;
	const uint64_t peak = raw_or_zero(process->totals.peak_bytes);
	const uint64_t fall = peak - MIN(peak, process->totals.live_bytes);

	return process_crashed(process) ||
	       (!is_rough && fall > peak / 2 &&
		fall >= MAX(MIN_BURST_BYTES, figure_or_zero(process->memory.rss_bytes) / 10));
}

static bool explains_peak(const struct process *process, const struct site_sum *held)
{
	const uint64_t peak = process->totals.peak_bytes;
	const uint64_t rss_bytes = figure_or_zero(process->memory.peak_rss_bytes);
	const bool heap_is_trivial = rss_bytes >= MIN_NOTABLE_BYTES && peak < rss_bytes / 100;
	const bool may_only_replace =
		process->origin != ORIGIN_EXEC && figure_or_zero(process->totals.unmatched_frees) &&
		held->of[METRIC_LIVE_BYTES] > held->of[METRIC_BYTES_AT_PEAK] / 2;

	return held->of[METRIC_BYTES_AT_PEAK] >= MIN_PEAK_SHARE * peak && !heap_is_trivial &&
	       !may_only_replace;
}

/* A function has a site for each of its callers, and for each copy of an unrolled loop. */
static struct site_sum held_by_function(const struct view_process *process, const char *name,
					bool is_culprit)
{
	struct site_sum held = { 0 };

	FOR_EACH(const struct view_site, site, process->sites) {
		const struct view_stack *at = site->call.culprit;

		if (!at || !figure_or_zero(site->figures->bytes_at_peak))
			continue;
		if (is_culprit ? at->frame->name == name : view_find_function(at, name) != NULL)
			site_sum_add(&held, site->figures);
	}
	return held;
}

static void add_peak_holder(GArray *findings, const struct view_process *process)
{
	const struct view_site *site = findings_largest_site(process, METRIC_BYTES_AT_PEAK);

	if (!site || site->figures->trend == TREND_GROWING)
		return;

	const struct view_stack *story = story_of_call(&site->call);
	const struct site_sum held =
		held_by_function(process, story->frame->name, story == site->call.culprit);
	g_autofree char *function = story_name(story);
	g_autofree char *name = story_name_with_sites(function, site, held.sites);

	if (!explains_peak(process->process, &held))
		return;
	findings_add(
		findings, FINDING_FACT, site->number, "%s of the peak was held by %s.",
		format_share(held.of[METRIC_BYTES_AT_PEAK], process->process->totals.peak_bytes)
			.text,
		name);
	findings_set_metric(findings, METRIC_BYTES_AT_PEAK);
}

static void add_churn(GArray *findings, const struct view_process *process)
{
	const struct view_site *site = findings_largest_site(process, METRIC_TEMPORARY);
	const uint64_t allocations = process->process->totals.allocations;
	const uint64_t temporary = site ? figure_or_zero(site->figures->temporary) : 0;

	if (temporary < MAX(MIN_CHURN_BLOCKS, MIN_CHURN_SHARE * allocations))
		return;

	g_autofree char *name = name_site(site);

	findings_add(findings, FINDING_ADVICE, site->number,
		     "Churn: %s made %s blocks that were freed at once, %s of all allocations. "
		     "Reuse a buffer there, or size it ahead.",
		     name, format_count(temporary).text, format_share(temporary, allocations).text);
	findings_set_metric(findings, METRIC_TEMPORARY);
}

static void add_mappings(GArray *findings, const struct view *view, const struct process *process)
{
	const struct memory_reading *memory = &process->memory;
	const uint64_t notable = MAX(MIN_NOTABLE_BYTES, process->totals.peak_bytes);
	const uint64_t room =
		figure_or(memory->rss_bytes, UINT64_MAX) - figure_or_zero(memory->ledger.heap_free);
	struct view_call call, largest = { 0 };
	uint64_t mapped = 0, most = 0;

	FOR_EACH(const struct map_site, site, process->map_sites) {
		if (!view_resolve(view, site->stack, &call) || call_starts_thread(&call))
			continue;
		mapped += site->live_bytes;
		largest = site->live_bytes > most ? call : largest;
		most = MAX(most, site->live_bytes);
	}
	/* Address space that is not resident costs nothing. */
	if (MIN(mapped, room) <= notable)
		return;

	g_autoptr(GString) mapper = findings_name_call(&largest);

	findings_add(findings, FINDING_FACT, 0,
		     "The program has mapped %s itself, past malloc: more than its heap. The "
		     "largest part is from %s.",
		     format_size(mapped).text, mapper->str);
}

/* Returns whether the part is large enough to have a finding. */
static bool add_rss_part(GArray *findings, const struct memory_reading *memory, uint64_t bytes,
			 const char *what)
{
	if (!is_measured(memory->rss_bytes) ||
	    bytes < MAX(MIN_NOTABLE_BYTES, MIN_RSS_SHARE * figure_or_zero(memory->rss_bytes)))
		return false;
	findings_add(findings, FINDING_FACT, 0, "%s of the RSS, %s, is %s.",
		     format_share(bytes, figure_or_zero(memory->rss_bytes)).text,
		     format_size(bytes).text, what);
	return true;
}

static void add_rss_parts(GArray *findings, const struct process *process)
{
	const struct memory_reading *memory = &process->memory;

	if (process_reading_is_stale(process))
		return;
	if (add_rss_part(findings, memory, figure_or_zero(memory->ledger.heap_free),
			 "free memory that the allocator still holds"))
		findings_add_cure(findings, process);
	add_rss_part(findings, memory, figure_or_zero(memory->huge_page_bytes),
		     "in transparent huge pages, which may be mostly untouched");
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

static void add_growth_verdicts(GArray *findings, const struct view *view,
				const struct view_process *shown)
{
	g_autoptr(GArray) causes = findings_new();
	const uint64_t explained_rate = findings_add_footprint_growth(causes, shown->process);
	/* A leak of threads or mappings is the cause of what its sites show. */
	const bool causes_lead = process_footprint_leaks(shown->process);

	if (causes_lead)
		findings_copy(findings, causes, ROLE_VERDICT, ROLE_NOTE);
	findings_add_growth(findings, view, shown);
	findings_copy(findings, causes, ROLE_VERDICT, ROLE_NOTE);
	findings_add_rss_growth(findings, shown, explained_rate);
	findings_add_lost(findings, view, shown);
}

/* A command is traced to learn what it needs. */
static void add_about_command(GArray *findings, const struct view *view,
			      const struct view_process *shown)
{
	add_growth_verdicts(findings, view, shown);
	add_peak(findings, view, shown->process);
	add_peak_holder(findings, shown);
	add_mappings(findings, view, shown->process);
	add_rss_parts(findings, shown->process);
	findings_add_verdict(findings, view, shown);
	findings_add_limit(findings, shown->process);
	findings_add_unsure(findings, shown);

	const guint details = findings->len;

	findings_add_net_growth(findings, shown->process);
	add_churn(findings, shown);
	findings_demote(findings, details, ROLE_DETAIL);
}

/* A running process is traced because it grows. */
static void add_about_attached(GArray *findings, const struct view *view,
			       const struct view_process *shown)
{
	const struct process *process = shown->process;
	guint first;

	add_growth_verdicts(findings, view, shown);
	findings_add_verdict(findings, view, shown);
	add_rss_parts(findings, process);
	findings_add_limit(findings, process);
	findings_add_unsure(findings, shown);

	first = findings->len;
	add_peak(findings, view, process);
	add_peak_holder(findings, shown);
	if (!peak_is_news(shown))
		findings_demote(findings, first, ROLE_EXTRA);

	first = findings->len;
	findings_add_net_growth(findings, process);
	add_rss_course(findings, process);
	findings_demote(findings, first, ROLE_DETAIL);

	first = findings->len;
	add_churn(findings, shown);
	add_mappings(findings, view, process);
	findings_demote(findings, first,
			process->growth.trend == TREND_LEVEL && !process_footprint_leaks(process)
				? ROLE_DETAIL
				: ROLE_EXTRA);
}

static bool is_growing(const struct site *site)
{
	return site->trend == TREND_GROWING;
}

static bool is_any(G_GNUC_UNUSED const struct site *site)
{
	return true;
}

static void add_jit_advice(GArray *findings, const struct view_process *shown)
{
	g_autofree char *for_growth = runtime_jit_advice(shown, is_growing);
	g_autofree char *for_all = for_growth ? NULL : runtime_jit_advice(shown, is_any);

	if (for_growth)
		findings_add_next(findings, "%s", for_growth);
	if (for_all) {
		findings_add(findings, FINDING_ADVICE, 0, "%s", for_all);
		findings_set_role(findings, ROLE_NOTE);
	}
}

static void add_caveats(GArray *findings, const struct view_process *shown)
{
	const char *pools = runtime_pools_hint(shown);
	const struct view_site *largest = findings_largest_site(shown, METRIC_LIVE_BYTES);
	const char *lines = largest ? runtime_lines_advice(largest) : NULL;
	guint first = findings->len;

	if (shown->hidden.sites == shown->suppressed.sites)
		add_hidden(findings, "Suppressions hide", &shown->suppressed);
	else
		add_hidden(findings, "The filters hide", &shown->hidden);
	findings_demote(findings, first, ROLE_DETAIL);
	first = findings->len;
	if (pools && !findings_say(findings, pools))
		findings_add(findings, FINDING_ADVICE, 0, "%s", pools);
	if (lines)
		findings_add(findings, FINDING_ADVICE, 0, "%s", lines);
	findings_demote(findings, first, ROLE_NOTE);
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
	add_ending(findings, process);
	add_jit_advice(findings, shown);
	if (view->profile->attached)
		add_about_attached(findings, view, shown);
	else
		add_about_command(findings, view, shown);
	if (view->profile->attached && process->ending == ENDING_RUNNING &&
	    process->growth.trend == TREND_LEVEL && !findings_warn(findings) &&
	    !findings_count(findings, ROLE_NEXT))
		findings_add_next(findings,
				  "If it is too large, `heaptap explain %d` shows why. If it grows "
				  "only at times, trace it then, or for longer.",
				  process->pid);

	const guint first = findings->len;

	findings_add_memory(findings, process);
	findings_demote(findings, first, ROLE_MEMORY);
	add_caveats(findings, shown);
	return findings;
}
