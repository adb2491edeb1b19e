#include "base/clock.h"
#include "base/log.h"
#include "base/output.h"
#include "cli/command.h"
#include "memory/allocators/in_use.h"
#include "memory/reading.h"
#include "report/export/formats.h"
#include "report/text/text.h"
#include "target/process.h"
#include "trace/footprint_history.h"

#define MIN_DURATION_NS (3 * NS_PER_S)
#define MIN_PAUSE_NS (250 * NS_PER_MS)
/* While it watches, explain takes at most a twentieth of a core. */
#define PAUSE_PER_COST 20

enum explain_format {
	FORMAT_TEXT,
	FORMAT_JSON,
};

static struct settings {
	enum explain_format format;
	uint64_t duration_ns;
} settings;

static const struct option_spec options[] = {
	FORMAT_OPTION(offsetof(struct settings, format), "text|json",
		      "What to write (default: text)"),
	{ "duration", 'd', OPTION_DURATION, offsetof(struct settings, duration_ns), "TIME",
	  .help = "Watch this long, to tell what grows and when the memory limit is reached" },
	{ 0 },
};

static void show_progress(uint64_t done, uint64_t total)
{
	log_progress("reading the heap", done, total);
}

static struct error *add_process(struct profile *profile, pid_t pid)
{
	g_autofree char *command = process_command(pid);
	enum allocator allocator = ALLOCATOR_NONE;
	struct process_status status;

	TRY(process_read_status(pid, &status));
	if (!profile->processes->len && status.has_memory)
		TRY(allocator_of_process(pid, &allocator));

	struct process *process = profile_add_process(profile);

	process->pid = pid;
	process->allocator = allocator;
	process->name = profile_string(profile, status.name);
	process->command = profile_string(profile, command);
	return NULL;
}

static struct error *read_process(struct process *process, bool skips_heap,
				  struct footprint_history *history)
{
	__attribute__((cleanup(memory_reading_clear))) struct memory_reading reading = { 0 };
	struct memory_request request = { .pid = process->pid,
					  .allocator = process->allocator,
					  .skips_heap = skips_heap,
					  .progress = skips_heap ? NULL : show_progress };
	const uint64_t now_ns = clock_now_ns();
	struct process_status status;

	TRY(process_read_status(process->pid, &status));

	struct error *error = memory_read(&request, &reading, NULL);

	log_progress_end();
	TRY(error);
	process->allocator = request.allocator;
	if (reading.heap_obstacle == HEAP_OBSTACLE_ALLOCATOR && process_has_go(process->pid))
		reading.heap_obstacle = HEAP_OBSTACLE_GO;
	footprint_history_add_status(history, process, now_ns, &status);
	footprint_history_add_reading(history, process, now_ns, &reading);
	memory_reading_assign(&process->memory, &reading);
	return NULL;
}

/* Only the first process's heap is ever read. A descendant that has ended is dropped. */
static struct error *read_tree(struct profile *profile, bool skips_heap,
			       struct footprint_history *history)
{
	TRY(read_process(profile->processes->pdata[0], skips_heap, history));
	for (guint i = profile->processes->len; --i;) {
		struct process *process = profile->processes->pdata[i];
		struct process_status status;

		if (!failed(read_process(process, true, history)))
			continue;
		if (!failed(process_read_status(process->pid, &status)) && status.has_memory) {
			process->memory.rss_bytes = figure_of(status.rss_bytes);
			continue;
		}
		footprint_history_forget(history, process);
		g_ptr_array_remove_index(profile->processes, i);
	}
	return NULL;
}

static struct error *watch_tree(struct profile *profile, struct footprint_history *history)
{
	const uint64_t start_ns = clock_now_ns();

	for (uint64_t spent_ns = 0; spent_ns < profile->duration_ns;
	     spent_ns = clock_now_ns() - start_ns) {
		const uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

		TRY(read_tree(profile, true, history));

		const uint64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
		const uint64_t pause_ns = MAX(MIN_PAUSE_NS, PAUSE_PER_COST * cost_ns);
		const uint64_t left_ns = profile->duration_ns - spent_ns;

		/* Two readings in quick succession would show no rise between them. */
		g_usleep((left_ns < 2 * pause_ns ? left_ns : pause_ns) / 1000);
	}
	return NULL;
}

static struct error *explain(const char *target, struct profile *profile)
{
	AUTO(footprint_history) *history = footprint_history_new();
	pid_t root;

	TRY(process_find(target, &root));
	TRY(add_process(profile, root));

	g_autoptr(GArray) tree = process_tree(root);

	for (guint i = 1; i < tree->len; i++)
		error_log_debug(add_process(profile, g_array_index(tree, pid_t, i)));
	TRY(watch_tree(profile, history));
	return read_tree(profile, false, history);
}

static struct error *run_explain(char **operands, int *status G_GNUC_UNUSED)
{
	AUTO(profile) *profile = profile_new();
	AUTO(output) *output = NULL;
	AUTO(view) *view = NULL;

	if (settings.duration_ns && settings.duration_ns < MIN_DURATION_NS)
		return error_usage("--duration must be at least %s to show a rate",
				   format_duration(MIN_DURATION_NS).text);
	profile->engine = ENGINE_NONE;
	profile->duration_ns = settings.duration_ns;
	TRY(explain(operands[0], profile));
	TRY(view_new(profile, NULL, &view));
	TRY(output_open(NULL, &output));
	if (settings.format == FORMAT_JSON)
		json_report_write(view, output_stream(output));
	else
		text_write_explanation(view, output_stream(output));
	return output_commit(output);
}

COMMAND(.name = "explain", .question = QUESTION_SIZE, .rank = 1, .operands = "TARGET",
	.summary = "Show where a running process's RSS is, and what would shrink it",
	.description =
		"Reads mallinfo and the page tables from outside, with no probes. The process "
		"is not stopped, and runs no code of ours. Its own user needs no privileges, "
		"unless the kernel restricts ptrace.",
	.examples = "heaptap explain 4242\n"
		    "heaptap explain nginx.service --duration 10s\n"
		    "heaptap explain postgres --format json",
	.min_operands = 1, .max_operands = 1, .groups = { { options, 0 } }, .settings = &settings,
	.run = run_explain);
