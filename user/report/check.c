#include "report/check.h"

#include "base/text.h"
#include "profile/names.h"
#include "report/findings.h"
#include "report/phrases.h"
#include "report/site_match.h"
#include "report/style.h"

#define SITES_NAMED 5
#define LABEL_COLUMNS 100

static struct error *check_losses(const struct profile *profile)
{
	for (guint i = 0; i < profile->processes->len; i++) {
		const struct process *process = profile->processes->pdata[i];

		if (process->untraced_reason)
			return error_new("%s (pid %d) was not traced: %s", process->name,
					 process->pid, process->untraced_reason);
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

struct blame {
	uint64_t amount;
	struct view_call call;
};

static void add_blame(GArray *blames, uint64_t amount, struct view_call call)
{
	const struct blame blame = { amount, call };

	if (figure_or_zero(amount))
		g_array_append_val(blames, blame);
}

static uint64_t site_share(const struct budget_figure *figure, const struct site_sum *sum)
{
	if (figure->metric == METRIC_LIVE_BYTES && !figure->is_bytes)
		return sum->live_blocks;
	return sum->of[figure->metric];
}

static const struct view_process *process_with_peak(const struct budget *budget,
						    const struct view *view)
{
	const bool is_heap = g_str_equal(budget->figure->name, "peak_bytes");
	const struct view_process *largest =
		&g_array_index(view->processes, struct view_process, 0);
	uint64_t most = 0;

	FOR_EACH(const struct view_process, shown, view->processes) {
		const struct process *process = shown->process;
		const uint64_t peak = figure_or_zero(is_heap ? process->totals.peak_bytes
							     : process->memory.peak_rss_bytes);

		largest = peak > most ? shown : largest;
		most = MAX(most, peak);
	}
	return largest;
}

static void blame_largest(GArray *blames, const struct budget *budget, const struct view *view)
{
	if (budget->figure->metric == METRIC_BYTES_AT_PEAK) {
		const struct view_process *process = process_with_peak(budget, view);

		FOR_EACH(const struct view_site, site, process->sites)
			add_blame(blames, site->figures->bytes_at_peak, site->call);
		return;
	}

	/* Matched with itself, a view has each site once, however many processes share it. */
	g_autoptr(GArray) sites = sites_match(view, view);

	FOR_EACH(const struct site_change, site, sites)
		add_blame(blames, site_share(budget->figure, &site->sums[SIDE_NEW]), site->call);
}

static void blame_growth(GArray *blames, const struct budget *budget, const struct view *view,
			 const struct view *baseline)
{
	g_autoptr(GArray) changes = sites_match(baseline, view);

	FOR_EACH(const struct site_change, change, changes) {
		const int64_t growth =
			figure_change(site_share(budget->figure, &change->sums[SIDE_OLD]),
				      site_share(budget->figure, &change->sums[SIDE_NEW]));

		add_blame(blames, MAX(growth, 0), change->call);
	}
}

static void blame_region(GArray *blames, const struct budget *budget, const struct view *view)
{
	struct view_call call;

	FOR_EACH(const struct view_process, shown, view->processes) {
		const struct region *regions = (const void *)shown->process->regions->data;

		FOR_EACH(const struct region_site, site, shown->process->region_sites)
			if (g_str_equal(regions[site->region].name, budget->region) &&
			    view_resolve(view, site->stack, &call))
				add_blame(blames,
					  budget->figure->is_bytes ? site->allocated_bytes
								   : site->allocations,
					  call);
	}
}

static int most_to_blame_first(const void *a, const void *b)
{
	const struct blame *left = a;
	const struct blame *right = b;

	return (left->amount < right->amount) - (left->amount > right->amount);
}

struct checker {
	const struct view *view;
	const struct view *baseline;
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

static void print_blame(const struct checker *checker, const struct budget *budget)
{
	g_autoptr(GArray) blames = g_array_new(FALSE, FALSE, sizeof(struct blame));
	const bool by_growth =
		checker->baseline && checker->baseline->profile->has_stacks && !budget->region;

	if (!checker->view->profile->has_stacks) {
		fputs("      To see the sites responsible, trace with stacks.\n", checker->out);
		return;
	}
	if (by_growth)
		blame_growth(blames, budget, checker->view, checker->baseline);

	const char *sign = blames->len ? "+" : "";

	if (budget->region)
		blame_region(blames, budget, checker->view);
	else if (!blames->len)
		blame_largest(blames, budget, checker->view);
	g_array_sort(blames, most_to_blame_first);
	if (blames->len)
		fprintf(checker->out, "      %s:\n",
			*sign		 ? "The sites that grew most"
			: budget->region ? "Its largest sites, over all passes"
					 : "The largest sites");
	for (guint i = 0; i < MIN(blames->len, SITES_NAMED); i++) {
		const struct blame *blame = &g_array_index(blames, struct blame, i);
		g_autofree char *label = view_call_label(&blame->call, LABEL_COLUMNS);
		g_autofree char *amount = g_strconcat(
			sign,
			(budget->figure->is_bytes ? format_size : format_count)(blame->amount).text,
			NULL);

		fprintf(checker->out, "%18s  %s\n", amount, label);
	}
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
	if (!is_kept && budget->figure->metric != METRIC_NOT_CHOSEN)
		print_blame(checker, budget);
	return is_kept;
}

static bool may_vary(const struct budget *budget, const struct view *view)
{
	if (budget->region || budget->figure->metric != METRIC_BYTES_AT_PEAK)
		return false;
	FOR_EACH(const struct view_process, shown, view->processes)
		if (shown->process->threads->len > 1)
			return true;
	return false;
}

struct error *check_budgets(const GArray *budgets, const struct view *view,
			    const struct view *baseline, FILE *out, bool *all_kept)
{
	const struct checker checker = { view, baseline, out, style_for(out) };
	const struct budget *budget = (const void *)budgets->data;
	g_autofree struct outcome *outcomes = g_new0(struct outcome, budgets->len);
	bool varies = false;

	for (guint i = 0; i < budgets->len; i++) {
		TRY(budget_measure(&budget[i], view, &outcomes[i].figure));
		if (budget[i].kind != BUDGET_ABSOLUTE)
			TRY(error_prefix(
				budget_measure(&budget[i], baseline, &outcomes[i].baseline),
				"in the baseline"));
		varies |= may_vary(&budget[i], view);
	}
	*all_kept = true;
	for (guint i = 0; i < budgets->len; i++)
		*all_kept &= print_outcome(&checker, &budget[i], outcomes[i]);
	if (varies)
		fputs("Note: the peak of a threaded program varies from run to run. Budgets on "
		      "allocations, allocated_bytes and live_bytes repeat better.\n",
		      out);
	return NULL;
}
