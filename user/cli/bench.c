#include "base/clock.h"
#include "base/log.h"
#include "base/output.h"
#include "base/text.h"
#include "bench/events.h"
#include "bench/symbol_results.h"
#include "cli/addresses.h"
#include "cli/command.h"

#define MAX_REPETITIONS 10000

enum bench_format {
	FORMAT_TEXT,
	FORMAT_JSON,
};

static struct bench_settings {
	const char *android_folder;
	GArray *addresses;
	const char *filter;
	uint64_t min_time_ns;
	uint64_t repetitions;
	int format;
	const char *output_path;
	bool list;
	bool events;
} settings = { .min_time_ns = 250 * NS_PER_MS, .repetitions = 1 };

static struct error *parse_address_list(const char *text, void *field)
{
	GArray **addresses = field;

	if (!*addresses)
		*addresses = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	TRY(parse_addresses(text, strlen(text), *addresses));
	return (*addresses)->len ? NULL : error_usage("the list is empty");
}

static const struct option_spec options[] = {
	{ "android", 0, OPTION_TEXT, offsetof(struct bench_settings, android_folder), "DIR",
	  .help = "Run libunwindstack's cases, on its files in DIR" },
	{ "addresses", 0, OPTION_CUSTOM, offsetof(struct bench_settings, addresses), "A,B,...",
	  .help = "Time just these lookups in each FILE", .parse = parse_address_list },
	{ "filter", 0, OPTION_TEXT, offsetof(struct bench_settings, filter), "REGEX",
	  .help = "Run only the cases whose name matches" },
	{ "list", 0, OPTION_FLAG, offsetof(struct bench_settings, list),
	  .help = "Print the names of the cases, and run none" },
	{ "min-time", 0, OPTION_DURATION, offsetof(struct bench_settings, min_time_ns), "TIME",
	  .help = "Time each case for at least this long (default: 250ms)" },
	{ "repetitions", 0, OPTION_COUNT, offsetof(struct bench_settings, repetitions), "N",
	  .help = "Measure each case N times, with a row for each", .must_be_positive = true },
	{ "events", 0, OPTION_FLAG, offsetof(struct bench_settings, events),
	  .help = "Time events through the BPF ring buffer and a log socket instead" },
	FORMAT_OPTION(offsetof(struct bench_settings, format), "text|json",
		      "A table, or Google Benchmark's JSON (default: text)"),
	{ "output", 'o', OPTION_TEXT, offsetof(struct bench_settings, output_path), "FILE",
	  .help = "Write to this file, not to standard output" },
	{ 0 },
};

static struct error *choose_cases(struct symbol_suite *suite, char **files)
{
	if (settings.addresses && !*files)
		return error_usage("--addresses needs a FILE to look them up in");
	if (settings.android_folder)
		TRY(symbol_suite_add_android(suite, settings.android_folder));
	else if (!*files)
		TRY(symbol_suite_add_machine(suite));
	for (; *files; files++)
		TRY(symbol_suite_add_file(suite, *files, settings.addresses));
	return settings.filter ? symbol_suite_filter(suite, settings.filter) : NULL;
}

static void list_cases(const struct symbol_suite *suite, FILE *out)
{
	for (guint i = 0; i < suite->cases->len; i++) {
		const struct symbol_case *symbol_case = suite->cases->pdata[i];
		g_autofree char *name = text_printable(symbol_case->name);

		fprintf(out, "%s\n", name);
	}
}

static struct error *measure_rows(const struct symbol_suite *suite, GArray *rows)
{
	const guint count = suite->cases->len * settings.repetitions;

	for (guint i = 0; i < count; i++) {
		struct symbol_row row = { .case_index = i / settings.repetitions,
					  .repetition = i % settings.repetitions };

		log_progress("measuring", i, count);
		row.symbol_case = suite->cases->pdata[row.case_index];
		TRY(case_measure_time(row.symbol_case, settings.min_time_ns, &row.times));
		TRY(case_measure_memory(row.symbol_case, &row.memory));
		g_array_append_val(rows, row);
	}
	return NULL;
}

/* The kernel's pass comes last, so that no probe is attached while anything is timed. */
static struct error *run_cases(const struct symbol_suite *suite, FILE *out)
{
	g_autoptr(GArray) rows = g_array_new(FALSE, FALSE, sizeof(struct symbol_row));
	struct symbol_results results = { .rows = rows, .repetitions = settings.repetitions };
	struct error *error = measure_rows(suite, rows);
	AUTO(profile) *profile = NULL;

	log_progress_end();
	TRY(error);

	struct error *uncounted = suite_count_in_kernel(suite, &profile, &results.regions);

	results.why_uncounted = uncounted ? uncounted->message : NULL;
	if (settings.format == FORMAT_JSON)
		symbol_results_write_json(&results, out);
	else
		symbol_results_write_table(&results, out);
	error_free(uncounted);
	return NULL;
}

static struct error *bench_symbols(char **files, FILE *out)
{
	AUTO(symbol_suite) *suite = symbol_suite_new();

	if (settings.repetitions > MAX_REPETITIONS)
		return error_usage("--repetitions takes at most %d", MAX_REPETITIONS);
	TRY(choose_cases(suite, files));
	if (!settings.list)
		return run_cases(suite, out);
	list_cases(suite, out);
	return NULL;
}

static struct error *run_bench(char **files, int *status G_GNUC_UNUSED)
{
	AUTO(output) *output = NULL;

	if (settings.events && (*files || settings.android_folder || settings.addresses ||
				settings.filter || settings.list))
		return error_usage("--events has no cases to choose, and takes no FILE");
	TRY(output_open(settings.output_path, &output));
	if (settings.events)
		TRY(events_bench_run(settings.format == FORMAT_JSON, output_stream(output)));
	else
		TRY(bench_symbols(files, output_stream(output)));
	return output_commit(output);
}

COMMAND(.name = "bench", .question = QUESTION_OTHER, .rank = 2, .operands = "[FILE...]",
	.summary = "Time symbol lookup, and measure its heap from both sides",
	.description =
		"Runs the patterns of Android's libunwindstack benchmark on each ELF FILE, or on "
		"this machine's libraries. Each case is timed, measured with mallinfo and RSS, "
		"and, given BPF privileges, counted in the kernel.",
	.examples = "heaptap bench\n"
		    "heaptap bench --android unwinding/libunwindstack --format json -o new.json\n"
		    "heaptap bench libfoo.so --filter 'find_single/' --repetitions 5\n"
		    "heaptap bench libart.so --addresses 0x22b2bc,0xd5d30",
	.max_operands = ANY_NUMBER, .groups = { { options, 0 } }, .settings = &settings,
	.run = run_bench);
