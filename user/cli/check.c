#include "report/check/check.h"
#include "cli/view_options.h"

enum {
	STATUS_OVER = 1,
	STATUS_CANNOT_TELL = 2,
};

static struct check_settings {
	GPtrArray *budgets;
	const char *baseline_path;
	struct view_options view;
} settings = { .view = VIEW_OPTIONS_DEFAULT };

static const struct option_spec options[] = {
	{ "max", 0, OPTION_LIST, offsetof(struct check_settings, budgets), "NAME=VALUE",
	  .help = "A budget; may be repeated" },
	{ "baseline", 0, OPTION_TEXT, offsetof(struct check_settings, baseline_path), "FILE",
	  .help = "The profile that budgets such as +5% start from" },
	{ 0 },
};

static struct error *add_budget(GArray *budgets, const char *text)
{
	struct budget budget;
	struct error *error = budget_parse(text, &budget);

	g_array_append_val(budgets, budget);
	if (!error && budget.kind != BUDGET_ABSOLUTE && !settings.baseline_path)
		return error_usage("%s needs --baseline", text);
	return error;
}

static struct error *load_trusted(const char *path, struct view **view)
{
	TRY(view_load(path, &settings.view, view));
	return error_prefix(check_can_tell(*view), "cannot tell from %s", path);
}

static struct error *run_check(char **operands, int *status)
{
	g_autoptr(GArray) budgets = g_array_new(FALSE, TRUE, sizeof(struct budget));
	struct view *view;
	struct view *baseline = NULL;
	bool all_kept;

	g_array_set_clear_func(budgets, (GDestroyNotify)budget_clear);
	if (!settings.budgets)
		return error_usage("check needs a budget, such as --max peak_bytes=64M");
	for (guint i = 0; i < settings.budgets->len; i++)
		TRY(add_budget(budgets, settings.budgets->pdata[i]));
	/* One --max may be followed by several budgets. */
	for (char **more = operands + 1; *more; more++)
		TRY(add_budget(budgets, *more));

	TRY(load_trusted(operands[0], &view));
	if (settings.baseline_path)
		TRY(load_trusted(settings.baseline_path, &baseline));
	TRY(check_budgets(budgets, view, baseline, stdout, &all_kept));
	*status = all_kept ? 0 : STATUS_OVER;
	return NULL;
}

COMMAND(.name = "check", .question = QUESTION_CHANGE, .rank = 2,
	.operands = "FILE --max NAME=VALUE...",
	.summary = "Hold a profile to memory budgets, in CI",
	.description =
		"Exits 0 within the budgets, 1 over one, and 2 if it cannot tell: the profile is "
		"incomplete or estimated, or the command crashed. "
		"NAME is allocations, allocated_bytes, frees, freed_bytes, failed, "
		"unmatched_frees, live_blocks, live_bytes, lost_blocks, lost_bytes, peak_bytes or "
		"peak_rss_bytes; "
		"REGION:NAME limits each pass through a marked region. VALUE is an amount, or how "
		"much more than the baseline, as in +5% or +1M. "
		"Over several processes, peaks take the largest and the rest the sum. A threaded "
		"program's peak varies from run to run, so prefer the other figures.",
	.examples = "heaptap check app.heap --max allocations=50k --max live_bytes=1M\n"
		    "heaptap check new.heap --baseline old.heap --max allocated_bytes=+5%\n"
		    "heaptap check app.heap --max render:allocations=0",
	.min_operands = 1, .max_operands = ANY_NUMBER, .failure_status = STATUS_CANNOT_TELL,
	.groups = { { options, 0 }, { filter_options, offsetof(struct check_settings, view) } },
	.settings = &settings, .run = run_check);
