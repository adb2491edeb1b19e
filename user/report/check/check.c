#include "report/check/check.h"

#include "base/text.h"
#include "profile/names.h"
#include "report/check/blame.h"
#include "report/check/bypass.h"
#include "report/diff/site_match.h"
#include "report/findings/findings.h"
#include "report/text/style.h"
#include "report/view/label.h"
#include "report/view/phrases.h"

#define SITES_NAMED 5
#define LABEL_COLUMNS 100

static struct error *check_losses(const struct profile *profile)
{
	for (guint i = 0; i < profile->processes->len; i++) {
		const struct process *process = profile->processes->pdata[i];

		if (process->untraced_reason)
			return error_new("%s (pid %d) was not traced: %s", process->name,
					 process->pid, process->untraced_reason);
		if (figure_or_zero(process->scan.unparsed_bytes))
			return error_hint(
				error_new("%s of the heap could not be read",
					  format_measured_size(process->scan.unparsed_bytes).text),
				"'heaptap report' says more");
	}
	for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
		if (profile->losses[loss] && loss_spoils_totals(loss))
			return error_hint(
				error_new("it is incomplete (%s: %s)", loss_words[loss].what,
					  format_count(profile->losses[loss]).text),
				"%s", loss_words[loss].cure ?: "'heaptap report' says more");
	return NULL;
}

static struct error *check_endings(const struct view *view)
{
	const struct profile *profile = view->profile;
	const struct process *root = profile->processes->pdata[0];

	if (profile->stop_reason == STOP_OVERHEAD ||
	    (!profile->attached && profile->stop_reason != STOP_TARGET_ENDED))
		return error_hint(error_new("the trace stopped before the command had ended"),
				  "trace it again, to its end");
	FOR_EACH(const struct view_process, shown, view->processes) {
		const struct process *process = shown->process;
		g_autofree char *ending = process_ending(process);

		if (process_crashed(process) ||
		    (process->pid == root->pid && process->ending == ENDING_KILLED))
			return error_hint(
				error_new("%s (pid %d) %s", process->name, process->pid, ending),
				"its figures are those of an unfinished run");
	}
	return NULL;
}

static struct error *check_focus(const struct view *view)
{
	const uint64_t *losses = view->profile->losses;

	if (losses[LOSS_STACK_DROPPED] || losses[LOSS_RECORD_DROPPED])
		return error_new("some stacks were lost, so --focus may miss allocations");
	FOR_EACH(const struct view_process, shown, view->processes)
		if (shown->shown.sites)
			return NULL;
	return error_new("--focus matches no stack");
}

struct error *check_can_tell(const struct view *view)
{
	if (!view->processes->len)
		return error_new("it has no process");
	TRY(check_losses(view->profile));
	if (profile_is_estimated(view->profile))
		return error_hint(error_new("some of its figures are estimates"),
				  "trace without --sample");
	TRY(check_endings(view));
	return view->options.focus ? check_focus(view) : NULL;
}

struct checker {
	const struct view *view;
	struct blamer *blamer;
	FILE *out;
	struct style style;
};

/* Exact, since a budget may be missed by a byte. */
static struct phrase amount_text(const struct budget *budget, uint64_t amount)
{
	struct phrase text;

	g_snprintf(text.text, sizeof(text.text),
		   budget->figure->is_bytes && amount >= KIB ? "%s (%s)" : "%s",
		   format_count(amount).text, format_size(amount).text);
	return text;
}

/* The sites are the heap's, which may be a small part of the RSS. */
static void print_peak_process(const struct checker *checker, const struct budget *budget)
{
	const struct process *process = blame_process(budget, checker->view)->process;
	g_autofree char *name = text_printable(process->name);

	fprintf(checker->out, "      Reached by %s (pid %d), whose heap peaked at %s.\n", name,
		process->pid, format_size(process->totals.peak_bytes).text);
}

static void print_blame(const struct checker *checker, const struct budget *budget)
{
	bool is_growth;

	if (!checker->view->profile->has_stacks) {
		fputs("      To see the sites responsible, trace with stacks.\n", checker->out);
		return;
	}

	g_autoptr(GArray) blames = blame_sites(checker->blamer, budget, &is_growth);
	g_autoptr(GArray) calls = g_array_new(FALSE, FALSE, sizeof(struct view_call));

	for (guint i = 0; i < MIN(blames->len, SITES_NAMED); i++)
		g_array_append_val(calls, g_array_index(blames, struct blame, i).call);
	if (blames->len)
		fprintf(checker->out, "      %s%s:\n",
			is_growth ? "The sites that grew most" : "The largest sites",
			budget->region ? ", over all passes" : "");
	for (guint i = 0; i < calls->len; i++) {
		const struct blame *blame = &g_array_index(blames, struct blame, i);
		g_autofree char *label = call_label_in_list(calls, i, LABEL_COLUMNS);
		g_autofree char *amount = g_strconcat(
			is_growth ? "+" : "",
			(budget->figure->is_bytes ? format_size : format_count)(blame->amount).text,
			NULL);

		fprintf(checker->out, "%18s  %s\n", amount, label);
	}
}

/* Compilers and runtimes map their own memory by design, so the budget is still kept. */
static void print_bypass(const struct checker *checker)
{
	const struct process *worst = NULL;
	uint64_t most = 0;

	FOR_EACH(const struct view_process, shown, checker->view->processes) {
		const uint64_t bytes = bypass_bytes(shown->process);

		worst = bytes > most ? shown->process : worst;
		most = MAX(most, bytes);
	}
	if (!worst)
		return;

	g_autofree char *name = text_printable(worst->name);

	fprintf(checker->out,
		"      But most of the memory of %s (pid %d), about %s, went past the allocators "
		"that heaptap knows. A budget on peak_rss_bytes covers that too.\n",
		name, worst->pid, format_size(most).text);
}

struct outcome {
	uint64_t figure;
	uint64_t baseline;
};

static bool print_outcome(const struct checker *checker, const struct budget *budget,
			  struct outcome outcome)
{
	const uint64_t limit = budget_limit(budget, outcome.baseline);
	const bool is_kept = outcome.figure <= limit;
	g_autofree char *name = text_printable(budget->name);

	fprintf(checker->out, "%s%s%s  %s is %s, %s the budget of %s",
		is_kept ? checker->style.green : checker->style.red, is_kept ? "ok  " : "OVER",
		checker->style.reset, name, amount_text(budget, outcome.figure).text,
		is_kept ? "within" : "above", amount_text(budget, limit).text);
	if (budget->kind != BUDGET_ABSOLUTE && outcome.baseline)
		fprintf(checker->out, "; %+.1f%% on the baseline's %s",
			100.0 * figure_change(outcome.baseline, outcome.figure) / outcome.baseline,
			amount_text(budget, outcome.baseline).text);
	fputc('\n', checker->out);
	if (is_kept && budget->figure->metric != METRIC_NOT_CHOSEN &&
	    budget->figure->metric != METRIC_LOST_BYTES &&
	    !g_str_equal(budget->figure->name, "peak_rss_bytes"))
		print_bypass(checker);
	if (!is_kept && budget_is_on_peak(budget))
		print_peak_process(checker, budget);
	if (!is_kept && budget->figure->metric != METRIC_NOT_CHOSEN)
		print_blame(checker, budget);
	return is_kept;
}

static bool may_vary(const struct budget *budget, const struct view *view)
{
	if (!budget_is_on_peak(budget))
		return false;
	FOR_EACH(const struct view_process, shown, view->processes)
		if (shown->process->threads->len > 1)
			return true;
	return false;
}

/* A budget on what is lost is kept only if it would be with all the unsure blocks lost too. */
static struct error *check_unsure(const struct budget *budget, const struct view *view,
				  struct outcome outcome)
{
	const uint64_t limit = budget_limit(budget, outcome.baseline);
	uint64_t most = outcome.figure;

	if (budget->figure->metric != METRIC_LOST_BYTES || outcome.figure > limit)
		return NULL;
	FOR_EACH(const struct view_process, shown, view->processes) {
		const struct process *process = shown->process;
		const struct site_sum *sum = &shown->shown;
		g_autofree char *reason = findings_explain_unsure(process);

		most += budget->figure->is_bytes ? sum->unsure_bytes : sum->unsure_blocks;
		if (most > limit)
			return error_new("cannot tell %s: %s (pid %d) has %s in %s that may or may "
					 "not be lost, since %s",
					 budget->name, process->name, process->pid,
					 format_size(sum->unsure_bytes).text,
					 count_of(sum->unsure_blocks, "block").text, reason);
	}
	return NULL;
}

struct error *check_budgets(const GArray *budgets, const struct view *view,
			    const struct view *baseline, FILE *out, bool *all_kept)
{
	struct blamer blamer = { .view = view, .baseline = baseline };
	const struct checker checker = { view, &blamer, out, style_for(out) };
	const struct budget *budget = (const void *)budgets->data;
	g_autofree struct outcome *outcomes = g_new0(struct outcome, budgets->len);
	bool varies = false;

	TRY(baseline ? sites_check_comparable(baseline, view) : NULL);
	for (guint i = 0; i < budgets->len; i++) {
		TRY(budget_measure(&budget[i], view, &outcomes[i].figure));
		if (budget[i].kind != BUDGET_ABSOLUTE)
			TRY(error_prefix(
				budget_measure(&budget[i], baseline, &outcomes[i].baseline),
				"in the baseline"));
		TRY(check_unsure(&budget[i], view, outcomes[i]));
		varies |= may_vary(&budget[i], view);
	}
	*all_kept = true;
	for (guint i = 0; i < budgets->len; i++)
		*all_kept &= print_outcome(&checker, &budget[i], outcomes[i]);
	blamer_clear(&blamer);
	if (varies)
		fputs("Note: the peak of a threaded program varies from run to run. Budgets on "
		      "allocations, allocated_bytes and live_bytes repeat better.\n",
		      out);
	return NULL;
}
