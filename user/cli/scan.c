#include <errno.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/descendants.h"
#include "cli/view_options.h"
#include "elf/dwarf/debug_files.h"
#include "memory/allocators/in_use.h"
#include "memory/core/core_file.h"
#include "memory/scan/export.h"
#include "naming/debuginfod.h"
#include "profile/file.h"
#include "report/text/text.h"
#include "trace/machine.h"

/* What a scan of the smallest heap takes: BPF's types, symbols, and the report. */
#define FIXED_BYTES (16 * MIB)

static struct scan_settings {
	int format;
	const char *profile_path;
	bool stops;
	uint64_t max_memory_bytes;
	GPtrArray *symbol_folders;
} settings;

#define FIELD(name) offsetof(struct scan_settings, name)

static const struct option_spec options[] = {
	FORMAT_OPTION(FIELD(format), STACK_FORMAT_NAMES, "What to print (default: text)"),
	{ "output", 'o', OPTION_TEXT, FIELD(profile_path), "PROFILE",
	  .help = "Also save a profile, for report, diff and check" },
	{ "stop", 0, OPTION_FLAG, FIELD(stops),
	  .help = "Stop the process while reading it, for one exact pass" },
	{ "max-memory", 0, OPTION_SIZE, FIELD(max_memory_bytes), "SIZE",
	  .help = "Cap on our tables (default: half of what is free)", .must_be_positive = true },
	{ "symbols", 0, OPTION_LIST, FIELD(symbol_folders), "DIR",
	  .help = "Take names from the programs and debug files under this folder" },
	{ 0 },
};

static void show_progress(uint64_t done, uint64_t total)
{
	log_progress("scanning the heap", done, total);
}

static struct error *find_target(const char *target, struct memory_request *request)
{
	/* A program in the current folder may have the name of the process that runs it. */
	if (is_core_file(target)) {
		request->core_path = target;
		return error_prefix(allocator_of_core(request), "cannot scan %s", target);
	}

	struct error *error = process_find(target, &request->pid);

	if (error && g_file_test(target, G_FILE_TEST_EXISTS))
		error_prefix(error, "%s is no core file that can be read", target);
	TRY(error);
	return allocator_of_process(request->pid, &request->allocator);
}

/* heaptap may share a cgroup with the target, so no option lets it take all that is free. */
static uint64_t memory_limit(uint64_t free_bytes)
{
	const uint64_t spare_bytes = free_bytes - MIN(free_bytes, free_bytes / 8 + FIXED_BYTES);

	return MIN(settings.max_memory_bytes ?: free_bytes / 2, spare_bytes);
}

static struct error *run_within_limit(struct scan_request *request, struct heap_scan **out)
{
	const uint64_t free_bytes = machine_free_bytes(), limit = memory_limit(free_bytes);

	request->max_memory_bytes = limit;
	request->memory.max_own_bytes = MAX(limit, FIXED_BYTES);

	struct error *error =
		limit ? heap_scan_run(request, out) : process_memory_limit_error(&request->memory);

	if (!error || error->errnum != ENOMEM)
		return error;
	if (limit && limit == settings.max_memory_bytes)
		return error_hint(error, "raise --max-memory");
	return error_hint(
		error,
		"heaptap has %s free here; %srun it outside the target's container, or scan a core "
		"file on a machine with more memory",
		format_size(free_bytes).text,
		settings.max_memory_bytes || limit < free_bytes / 2 ? "" : "raise --max-memory, ");
}

/* *unnamed gets the files that lack names for holders, as struct module. */
static struct error *scan_into(const char *target, struct profile *profile, pid_t *pid,
			       GArray **unnamed)
{
	g_autofree const char **folders = symbol_folders_list(settings.symbol_folders);
	struct scan_request request = {
		.memory.progress = show_progress,
		.memory.symbol_folders = folders,
		.memory.lists_python_pools = true,
		.stops = settings.stops,
		.wants_names = true,
		.symbol_folders = folders,
	};
	const uint64_t start_ns = clock_now_ns();
	AUTO(heap_scan) *scan = NULL;

	TRY(folders ? debug_folders_check(folders) : NULL);
	TRY(find_target(target, &request.memory));
	*pid = request.memory.pid;
	profile->start_unix_ns = clock_read_ns(CLOCK_REALTIME);

	g_autofree char *command = *pid ? process_command(*pid) : NULL;
	struct error *error = run_within_limit(&request, &scan);

	log_progress_end();
	if (!scan)
		return error_prefix(error, "cannot scan %s", target);

	struct process *process = heap_scan_export(scan, profile);

	process->command = profile_string(profile, command ?: process->name);
	process->end_ns = profile->duration_ns = clock_now_ns() - start_ns;
	profile->tracer_cpu_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
	*unnamed = scan_names_unnamed_modules(scan->names);
	FOR_EACH(struct module, module, *unnamed)
		*module = (struct module){ .path = profile_string(profile, module->path),
					   .build_id = profile_string(profile, module->build_id) };
	return NULL;
}

/* Names decide how blocks are grouped, so new debug files call for a new scan. */
static struct error *scan_with_downloads(const char *target, struct profile **profile, pid_t *pid)
{
	g_autoptr(GArray) unnamed = NULL;
	g_autoptr(GArray) still_unnamed = NULL;

	TRY(scan_into(target, *profile, pid, &unnamed));
	if (!debuginfod_fetch(unnamed, -1))
		return NULL;

	g_autofree char *same_target = *pid ? g_strdup_printf("%d", *pid) : g_strdup(target);
	struct profile *second = profile_new();

	if (failed(scan_into(same_target, second, pid, &still_unnamed))) {
		log_notice("could not scan again, so the new debug files go unused");
		profile_free(second);
		return NULL;
	}
	profile_free(*profile);
	*profile = second;
	return NULL;
}

static struct error *open_profile(const char *target, struct output **out)
{
	const struct report_settings saving = { .output_path = settings.profile_path };

	TRY(report_output_open(&saving, (char *[]){ (char *)target, NULL }, out));
	if (output_shares_file(*out, stdout))
		return error_hint(error_usage("the profile and the report would go to one place"),
				  "give -o a file of its own");
	return NULL;
}

static struct error *run_scan(char **operands, int *status G_GNUC_UNUSED)
{
	const struct report_format *format = &report_formats[settings.format];
	AUTO(profile) *profile = profile_new();
	AUTO(output) *saved = NULL;
	AUTO(output) *output = NULL;
	AUTO(view) *view = NULL;
	pid_t pid = 0;

	if (format->is_binary && isatty(STDOUT_FILENO))
		return error_hint(error_usage("this format is not text"),
				  "send it to a file with >");
	TRY(settings.profile_path ? open_profile(operands[0], &saved) : NULL);
	TRY(output_open(NULL, &output));
	machine_offer_self_to_oom_killer();
	TRY(scan_with_downloads(operands[0], &profile, &pid));
	if (saved) {
		profile_write(profile, output_stream(saved));
		TRY(output_commit(saved));
	}
	TRY(view_new(profile, NULL, &view));
	if (format->write != text_write) {
		format->write(view, output_stream(output));
		return output_commit(output);
	}
	text_report_after_trace(profile, settings.profile_path, output_stream(output));
	if (pid)
		point_to_descendants(pid, "scan", output_stream(output));
	return output_commit(output);
}

COMMAND(.name = "scan", .question = QUESTION_SIZE, .rank = 2, .operands = "TARGET|CORE",
	.summary = "Show what is in a heap, who holds it, and what is lost",
	.description =
		"Reads the heap of a running process or of a core file, and follows its pointers. "
		"It sets no probes and runs no code in the process, which runs on unless --stop is "
		"given. A block that no chain of pointers leads to is lost. The diff of two saved "
		"scans shows what grew, and who holds it.",
	.examples = "heaptap scan 4242\n"
		    "heaptap scan orders -o monday.heap\n"
		    "heaptap scan core.4242 --symbols ./build --format json",
	.min_operands = 1, .max_operands = 1, .groups = { { options, 0 } }, .settings = &settings,
	.run = run_scan);
