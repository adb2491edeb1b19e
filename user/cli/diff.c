#include "base/output.h"
#include "cli/view_options.h"
#include "report/comparison.h"

#define FORMAT_NAMES "text|json|html"

/* In the order of FORMAT_NAMES. */
static void (*const writers[])(const struct comparison *comparison, FILE *out) = {
	comparison_write_text,
	comparison_write_json,
	comparison_write_html,
};

static struct settings {
	int format;
	const char *output_path;
	struct view_options view;
} settings = { .view = VIEW_OPTIONS_DEFAULT };

static const struct option_spec options[] = {
	{ .name = "format",
	  .letter = 'f',
	  .type = OPTION_CHOICE,
	  .offset = offsetof(struct settings, format),
	  .value_name = FORMAT_NAMES,
	  .help = "text unless chosen; html has a differential flame graph" },
	{ 0 },
};

static struct error *run_diff(char **operands, int *status G_GNUC_UNUSED)
{
	AUTO(view) *old_view = NULL;
	AUTO(view) *new_view = NULL;
	AUTO(output) *output = NULL;

	for (enum side side = 0; side < SIDE_COUNT; side++)
		TRY(check_output_spares(settings.output_path, operands[side]));
	TRY(view_load(operands[SIDE_OLD], &settings.view, &old_view));
	TRY(view_load(operands[SIDE_NEW], &settings.view, &new_view));
	TRY(output_open(settings.output_path, &output));

	AUTO(comparison) *comparison =
		comparison_new((const struct view *[]){ old_view, new_view }, operands);

	writers[settings.format](comparison, output_stream(output));
	return output_commit(output);
}

COMMAND(.name = "diff", .rank = 65, .operands = "OLD NEW",
	.summary = "Show what changed between two profiles",
	.description =
		"Compares two profiles by call site and by region: two builds of a program, or\n"
		"two moments of one trace. A renamed binary, moved lines, new addresses and\n"
		"changed inlining are not differences.",
	.examples = "heaptap diff before.heap after.heap\n"
		    "heaptap diff before.heap after.heap --metric allocations --top 20\n"
		    "heaptap diff before.heap after.heap --format html -o change.html",
	.min_operands = 2, .max_operands = 2,
	.groups = { { options, 0 },
		    { output_options, offsetof(struct settings, output_path) },
		    { ranking_options, offsetof(struct settings, view) },
		    { filter_options, offsetof(struct settings, view) } },
	.settings = &settings, .run = run_diff);
