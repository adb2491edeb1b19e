#include "report/findings/parts.h"

#include "report/findings/footprint.h"
#include "report/view/runtimes.h"

#define MIN_PEAK_SHARE 0.25
#define MIN_NOTABLE_BYTES (16 * MIB)
#define MIN_RSS_SHARE 0.25
#define MIN_CHURN_BLOCKS 10000
#define MIN_CHURN_SHARE 0.1

GString *findings_name_call(const struct view_call *call)
{
	const struct view_stack *named = view_first_named(call->culprit);
	GString *name =
		g_string_new(call->culprit ? call->culprit->frame->name : "code with no stack");

	if (call->culprit && named && named != call->culprit)
		g_string_append_printf(name, " under %s", named->frame->name);
	return name;
}

char *findings_name_site(const struct view_site *site)
{
	GString *name = findings_name_call(&site->call);

	g_string_append_printf(name, " (#%u)", site->number);
	return g_string_free(name, FALSE);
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
	findings_describe_rss(text, process);
	findings_add(findings, FINDING_FACT, 0, "%s", text->str);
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
static struct site_sum held_by_function(const struct view_process *process, const char *name)
{
	struct site_sum held = { 0 };

	FOR_EACH(const struct view_site, site, process->sites)
		if (site->call.culprit && site->call.culprit->frame->name == name &&
		    figure_or_zero(site->figures->bytes_at_peak))
			site_sum_add(&held, site->figures);
	return held;
}

static void add_peak_holder(GArray *findings, const struct view_process *process)
{
	const struct view_site *site = findings_largest_site(process, METRIC_BYTES_AT_PEAK);

	if (!site || site->figures->trend == TREND_GROWING)
		return;

	const struct site_sum held = held_by_function(process, site->call.culprit->frame->name);
	g_autoptr(GString) name = findings_name_call(&site->call);

	if (!explains_peak(process->process, &held))
		return;
	g_string_append_printf(name, " (#%u", site->number);
	if (held.sites > 1)
		g_string_append_printf(name, " and %s", count_of(held.sites - 1, "more site").text);
	findings_add(
		findings, FINDING_FACT, site->number, "%s of the peak was held by %s).",
		format_share(held.of[METRIC_BYTES_AT_PEAK], process->process->totals.peak_bytes)
			.text,
		name->str);
	findings_set_metric(findings, METRIC_BYTES_AT_PEAK);
}

static void add_churn(GArray *findings, const struct view_process *process)
{
	const struct view_site *site = findings_largest_site(process, METRIC_TEMPORARY);
	const uint64_t allocations = process->process->totals.allocations;
	const uint64_t temporary = site ? figure_or_zero(site->figures->temporary) : 0;

	if (temporary < MAX(MIN_CHURN_BLOCKS, MIN_CHURN_SHARE * allocations))
		return;

	g_autofree char *name = findings_name_site(site);

	findings_add(findings, FINDING_ADVICE, site->number,
		     "Churn: %s made %s blocks that were freed at once, %s of all allocations. "
		     "Reuse a buffer there, or size it ahead.",
		     name, format_count(temporary).text, format_share(temporary, allocations).text);
	findings_set_metric(findings, METRIC_TEMPORARY);
}

/* glibc maps 8 MiB for each thread's stack, of which a few pages are ever touched. */
static bool is_thread_stack(const struct view_call *call)
{
	for (const struct view_stack *at = call->stack; at != call->culprit; at = at->caller)
		if (strstr(at->frame->name, "pthread_create"))
			return true;
	return false;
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
		if (!view_resolve(view, site->stack, &call) || is_thread_stack(&call))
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

static void add_rss_part(GArray *findings, const struct memory_reading *memory, uint64_t bytes,
			 const char *what)
{
	if (is_measured(memory->rss_bytes) &&
	    bytes >= MAX(MIN_NOTABLE_BYTES, MIN_RSS_SHARE * figure_or_zero(memory->rss_bytes)))
		findings_add(findings, FINDING_FACT, 0, "%s of the RSS, %s, is %s.",
			     format_share(bytes, figure_or_zero(memory->rss_bytes)).text,
			     format_size(bytes).text, what);
}

static void add_rss_parts(GArray *findings, const struct process *process)
{
	const struct memory_reading *memory = &process->memory;

	if (process_reading_is_stale(process))
		return;
	add_rss_part(findings, memory, figure_or_zero(memory->ledger.heap_free),
		     "free memory that the allocator still holds");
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
	findings_add_lost(findings, view, shown);
	/* A command is traced to learn what it needs; a running process, because it grows. */
	if (!view->profile->attached)
		add_peak(findings, view, process);
	findings_add_growth(findings, view, shown);
	findings_add_rss_growth(findings, process,
				findings_add_footprint_growth(findings, process));
	findings_add_verdict(findings, view, shown);
	findings_add_net_growth(findings, process);
	findings_add_limit(findings, process);
	if (view->profile->attached)
		add_peak(findings, view, process);
	findings_add_unsure(findings, shown);
	add_peak_holder(findings, shown);
	add_churn(findings, shown);
	add_mappings(findings, view, process);
	add_rss_parts(findings, process);
	if (shown->hidden.sites == shown->suppressed.sites)
		add_hidden(findings, "Suppressions hide", &shown->suppressed);
	else
		add_hidden(findings, "The filters hide", &shown->hidden);

	const char *pools = runtime_pools_hint(shown);

	if (pools)
		findings_add(findings, FINDING_ADVICE, 0, "%s", pools);
	return findings;
}
