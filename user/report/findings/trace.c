#include "report/findings/findings.h"

#include <math.h>

#include "base/clock.h"
#include "profile/names.h"
#include "report/view/notices.h"

/* When the probes took more of a run than this, and long enough to notice, name the alternative. */
#define SLOW_SHARE 0.4
#define SLOW_NS NS_PER_S

struct trace_sums {
	double allocations;
	double with_whole_stack;
	uint64_t overhead_ns;
};

static struct trace_sums sum_up(const struct profile *profile)
{
	struct trace_sums sums = { 0 };

	for (guint i = 0; i < profile->processes->len; i++) {
		const struct process *process = profile->processes->pdata[i];

		sums.overhead_ns += raw_or_zero(process->overhead_ns);
		FOR_EACH(const struct site, site, process->sites) {
			sums.allocations += site->allocations;
			sums.with_whole_stack += site->stack_complete ? site->allocations : 0;
		}
	}
	return sums;
}

static void describe_counts(GString *text, const struct profile *profile,
			    const struct trace_sums *sums)
{
	g_string_append(text, !profile_is_complete(profile) ? "Counts INCOMPLETE: see the notes."
			      : profile->totals_estimated   ? "Counts estimated (~)."
			      : profile->sample_bytes	    ? "Counts exact, sites estimated (~)."
							    : "Counts exact.");
	if (!profile->has_stacks)
		g_string_append(text, " No stacks were taken.");
	else if (sums->allocations > 0) /* rounded down, so that 100% means all */
		g_string_append_printf(text, " Stacks whole for %g%%.",
				       floor(1000 * sums->with_whole_stack / sums->allocations) /
					       10);
}

static void describe_cost(GString *text, const struct profile *profile, uint64_t overhead_ns)
{
	const double share = (double)overhead_ns / MAX(profile->duration_ns, 1);
	const unsigned percent = figure_or_zero(profile->overhead_percent);

	if (!overhead_ns)
		return;
	g_string_append_printf(text, " Tracing (%s) cost the target about %s of CPU",
			       engine_name(profile->engine), format_duration(overhead_ns).text);
	if (percent)
		g_string_append_printf(text, ", %s%u%% of a thread's time",
				       profile->stop_reason == STOP_OVERHEAD ? "in the end " : "",
				       percent);
	else if (!is_measured(profile->overhead_percent) && share >= 0.005 && share <= 1)
		g_string_append_printf(text, ", %.0f%% of the %s", 100 * share,
				       profile->attached ? "time" : "run");
	g_string_append_c(text, '.');
}

static void add_losses(GArray *findings, const struct profile *profile)
{
	for (enum loss loss = 0; loss < LOSS_COUNT; loss++) {
		const struct loss_words *words = &loss_words[loss];

		if (profile->losses[loss])
			findings_add(findings,
				     loss_spoils_totals(loss) ? FINDING_WARNING : FINDING_ADVICE, 0,
				     "%c%s: %s.%s%s", g_ascii_toupper(words->what[0]),
				     words->what + 1, format_count(profile->losses[loss]).text,
				     words->cure ? " " : "", words->cure ?: "");
	}
}

char *describe_overhead_stop(const struct profile *profile)
{
	if (profile->stop_reason != STOP_OVERHEAD || !profile->processes->len)
		return NULL;

	const pid_t pid = ((const struct process *)profile->processes->pdata[0])->pid;
	const unsigned percent = figure_or_zero(profile->overhead_percent);
	g_autofree char *share =
		percent ? g_strdup_printf(" %u%% of a thread's time,", percent) : NULL;
	g_autofree char *cheaper =
		profile->injected ? g_strdup(profile->sample_bytes ? "Try a larger --sample."
								   : "Try a higher --max-overhead.")
				  : g_strdup_printf("Try `heaptap attach %d --inject`, "
						    "which samples and costs far less.",
						    pid);

	return g_strdup_printf(
		"Tracing stopped after %s: the probes took%s more than --max-overhead allows. %s "
		"Or run "
		"`heaptap scan %d -o FILE` now and again later, and `heaptap diff` the two files.",
		format_duration(profile->duration_ns).text, share ?: "", cheaper, pid);
}

static void add_caveats(GArray *findings, const struct profile *profile, bool shows_peak)
{
	g_autofree char *overhead_stop = describe_overhead_stop(profile);

	if (overhead_stop) {
		findings_add(findings, FINDING_WARNING, 0, "%s", overhead_stop);
		findings_set_role(findings, ROLE_NEXT);
	}
	if (profile->stop_reason == STOP_SNAPSHOT && profile->engine != ENGINE_SCAN)
		findings_add(findings, FINDING_FACT, 0,
			     "This is a snapshot, taken %s into the trace.",
			     format_duration(profile->duration_ns).text);
	if (profile->sample_bytes)
		findings_add(
			findings, FINDING_WARNING, 0,
			"Figures marked ~ are estimates, from one stack in about %s allocated; "
			"± gives their 95%% margin.",
			format_size(profile->sample_bytes).text);
	else if (profile->injected)
		findings_add(
			findings, FINDING_WARNING, 0,
			"Figures marked ~ are estimates, from samples taken inside the target; "
			"± gives their 95%% margin.");
	if (profile->peak_approximate && shows_peak)
		findings_add(
			findings, FINDING_FACT, 0,
			"On this kernel the peak can be off by the calls that were in flight.");
}

GArray *findings_about_trace(const struct view *view, bool shows_all_sites)
{
	const struct profile *profile = view->profile;
	const struct trace_sums sums = sum_up(profile);
	g_autoptr(GString) summary = g_string_new(NULL);
	g_autoptr(GPtrArray) notices =
		shows_all_sites ? view_notices(view) : view_notices_that_matter(view);
	GArray *findings = findings_new();

	describe_counts(summary, profile, &sums);
	describe_cost(summary, profile, sums.overhead_ns);
	if (profile->engine != ENGINE_SCAN)
		findings_add(findings,
			     profile_is_complete(profile) ? FINDING_FACT : FINDING_WARNING, 0, "%s",
			     summary->str);
	findings_demote(findings, 0, ROLE_TRUST);
	add_losses(findings, profile);
	add_caveats(findings, profile, shows_all_sites || !profile->attached);
	if (profile->engine == ENGINE_BPF && !profile->attached && sums.overhead_ns > SLOW_NS &&
	    sums.overhead_ns > SLOW_SHARE * profile->duration_ns)
		findings_add(findings, FINDING_ADVICE, 0,
			     "The probes slowed this run a lot: --engine preload costs far less "
			     "per call.");
	for (guint i = 0; i < notices->len; i++)
		findings_add(findings, FINDING_ADVICE, 0, "%s", (char *)notices->pdata[i]);
	findings_demote(findings, 0, ROLE_NOTE);
	return findings;
}
