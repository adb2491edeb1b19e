#include "base/log.h"
#include "base/output.h"
#include "cli/command.h"
#include "cli/descendants.h"
#include "memory/allocators/in_use.h"
#include "memory/reading.h"
#include "report/export/formats.h"
#include "report/text/text.h"
#include "target/process.h"

enum explain_format {
	FORMAT_TEXT,
	FORMAT_JSON,
};

static struct settings {
	enum explain_format format;
} settings;

static const struct option_spec options[] = {
	FORMAT_OPTION(offsetof(struct settings, format), "text|json",
		      "What to write (default: text)"),
	{ 0 },
};

static void show_progress(uint64_t done, uint64_t total)
{
	log_progress("reading the heap", done, total);
}

static struct error *read_process(pid_t pid, struct profile *profile)
{
	struct process *process = profile_add_process(profile);
	struct memory_request request = { .pid = pid, .progress = show_progress };
	g_autofree char *command = process_command(pid);
	struct process_status status;

	TRY(process_read_status(pid, &status));
	if (status.has_memory)
		TRY(allocator_of_process(pid, &request.allocator));
	process->pid = pid;
	process->name = profile_string(profile, status.name);
	process->command = profile_string(profile, command);

	struct error *error = memory_read(&request, &process->memory, NULL);

	log_progress_end();
	process->allocator = request.allocator;
	return error;
}

static struct error *run_explain(char **operands, int *status G_GNUC_UNUSED)
{
	AUTO(profile) *profile = profile_new();
	AUTO(output) *output = NULL;
	AUTO(view) *view = NULL;
	pid_t pid;

	profile->engine = ENGINE_NONE;
	TRY(process_find(operands[0], &pid));
	TRY(read_process(pid, profile));
	TRY(output_open(NULL, &output));
	if (settings.format == FORMAT_JSON) {
		TRY(view_new(profile, NULL, &view));
		json_report_write(view, output_stream(output));
	} else {
		text_write_explanation(profile->processes->pdata[0], output_stream(output));
		point_to_descendants(pid, "explain", output_stream(output));
	}
	return output_commit(output);
}

COMMAND(.name = "explain", .question = QUESTION_SIZE, .rank = 1, .operands = "TARGET",
	.summary = "Show where a running process's RSS is, and what would shrink it",
	.description =
		"Reads mallinfo and the page tables from outside, with no probes. The process "
		"is not stopped, and runs no code of ours. Its own user needs no privileges, "
		"unless the kernel restricts ptrace.",
	.examples = "heaptap explain 4242\n"
		    "heaptap explain postgres --format json",
	.min_operands = 1, .max_operands = 1, .groups = { { options, 0 } }, .settings = &settings,
	.run = run_explain);
