#include <sys/stat.h>

#include "base/log.h"
#include "cli/view_options.h"

static struct report_settings settings = { .view = VIEW_OPTIONS_DEFAULT };

static const struct option_spec options[] = {
	FORMAT_OPTION(offsetof(struct report_settings, format), REPORT_FORMAT_NAMES,
		      "What to write (default: text)"),
	{ "site", 0, OPTION_COUNT, offsetof(struct report_settings, view.site), "N",
	  .help = "One site in full: its whole stack, sizes and lifetimes",
	  .must_be_positive = true },
	{ "all", 0, OPTION_FLAG, offsetof(struct report_settings, view.all_sections),
	  .help = "Every section and note: after an attach, also the peak, churn and sizes" },
	{ "dalvik-tags", 0, OPTION_FLAG, offsetof(struct report_settings, view.dalvik_tags),
	  .help = "With --format eventlog: add Dalvik's events 20001 and 20002" },
	{ 0 },
};

/* Progress is not shown for a pipe, whose reader may be writing to the terminal. */
static bool is_regular_file(FILE *stream)
{
	struct stat file;

	return !fstat(fileno(stream), &file) && S_ISREG(file.st_mode);
}

static struct error *run_report(char **operands, int *status G_GNUC_UNUSED)
{
	const struct report_format *format = &report_formats[settings.format];
	AUTO(output) *output = NULL;
	struct view *view;

	TRY(view_load(operands[0], &settings.view, &view));
	TRY(report_output_open(&settings, operands, &output));
	if (format->is_binary && isatty(fileno(output_stream(output))))
		return error_hint(error_usage("this format is not text"), "name a file with -o");
	if (!format->applies_top)
		view_keep_top(view);
	view->options.shows_progress = is_regular_file(output_stream(output));
	format->write(view, output_stream(output));
	log_progress_end();
	return output_commit(output);
}

COMMAND(.name = "report", .question = QUESTION_PROFILE, .rank = 1, .operands = "FILE",
	.summary = "Show a saved profile, or convert it for another tool",
	.description = "Reads a profile that run, attach or top saved, on any machine and without "
		       "privileges.",
	.examples = "heaptap report app.heap\n"
		    "heaptap report app.heap --site 1\n"
		    "heaptap report app.heap --metric temporary --top 20 --skip-frame pool_get\n"
		    "heaptap report app.heap --format html -o app.html\n"
		    "heaptap report app.heap --format pprof -o app.pb.gz",
	.min_operands = 1, .max_operands = 1, .groups = REPORT_OPTION_GROUPS(options),
	.settings = &settings, .run = run_report);
