#include "cli/view_options.h"
#include "report/diff/comparison.h"

#define FORMAT_NAMES "text|json|html"

/* In the order of FORMAT_NAMES. */
static void (*const writers[])(const struct comparison *comparison, FILE *out) = {
	diff_text_write,
	diff_json_write,
	diff_html_write,
};

static struct report_settings settings = { .view = VIEW_OPTIONS_DEFAULT };

static const struct option_spec options[] = {
	FORMAT_OPTION(offsetof(struct report_settings, format), FORMAT_NAMES,
		      "What to write (default: text); html has a flame graph"),
	{ 0 },
};

static struct error *run_diff(char **operands, int *status G_GNUC_UNUSED)
{
	struct view *views[SIDE_COUNT];
	AUTO(output) *output = NULL;

	for (enum side side = 0; side < SIDE_COUNT; side++)
		TRY(view_load(operands[side], &settings.view, &views[side]));
	TRY(sites_check_comparable(views[SIDE_OLD], views[SIDE_NEW]));
	TRY(report_output_open(&settings, operands, &output));

	AUTO(comparison) *comparison = comparison_new((const struct view *const *)views, operands);

	writers[settings.format](comparison, output_stream(output));
	return output_commit(output);
}

COMMAND(.name = "diff", .question = QUESTION_CHANGE, .rank = 1, .operands = "OLD NEW",
	.summary = "Show what changed between two profiles",
	.description =
		"Compares two profiles by call site and by region: two builds of a program, or "
		"two moments of one trace. Two scans are compared by holder and by kind. A renamed "
		"binary, moved lines, new addresses and "
		"changed inlining are not differences.",
	.examples = "heaptap diff before.heap after.heap\n"
		    "heaptap diff before.heap after.heap --metric allocations --top 20\n"
		    "heaptap diff before.heap after.heap --format html -o change.html",
	.min_operands = 2, .max_operands = 2, .groups = REPORT_OPTION_GROUPS(options),
	.settings = &settings, .run = run_diff);
