#include "report/findings/findings.h"

#include <signal.h>

#include "base/clock.h"
#include "base/text.h"
#include "profile/names.h"

#define MAX_COMMAND_CHARACTERS 72

static void clear_finding(void *element)
{
	g_free(((struct finding *)element)->text);
}

GArray *findings_new(void)
{
	GArray *findings = g_array_new(FALSE, FALSE, sizeof(struct finding));

	g_array_set_clear_func(findings, clear_finding);
	return findings;
}

void findings_add(GArray *findings, enum finding_kind kind, uint32_t site, const char *format, ...)
{
	g_autofree char *text = FORMAT_ARGUMENTS(format);
	const struct finding finding = { kind, text_printable(text), site, METRIC_LIVE_BYTES };

	g_array_append_val(findings, finding);
}

void findings_set_metric(GArray *findings, enum metric metric)
{
	g_array_index(findings, struct finding, findings->len - 1).metric = metric;
}

char *process_ending(const struct process *process)
{
	const char *signal_name = sigabbrev_np(process->end_code);

	switch (process->ending) {
	case ENDING_RUNNING:
		return g_strdup("was still running");
	case ENDING_EXITED:
		return g_strdup_printf("exited %d", process->end_code);
	case ENDING_KILLED:
		return signal_name ? g_strdup_printf("was killed by SIG%s", signal_name)
				   : g_strdup_printf("was killed by signal %d", process->end_code);
	case ENDING_OUT_OF_MEMORY:
		return g_strdup("was killed for lack of memory");
	case ENDING_EXEC:
		return g_strdup("ran another program");
	default:
		return g_strdup("ended");
	}
}

bool process_crashed(const struct process *process)
{
	/* Pipelines and parents use these two signals to end a process in good order. */
	return process->ending == ENDING_OUT_OF_MEMORY ||
	       (process->ending == ENDING_KILLED && process->end_code != SIGPIPE &&
		process->end_code != SIGTERM);
}

uint64_t process_age_ns(const struct process *process, uint64_t trace_time_ns)
{
	return trace_time_ns - MIN(trace_time_ns, process->start_ns);
}

uint64_t process_duration_ns(const struct process *process)
{
	return process_age_ns(process, process->end_ns);
}

struct phrase count_of_threads(const struct process *process, guint named, const char *noun)
{
	struct phrase count = count_of(process->threads->len - named, noun);

	/* Threads that were too many to list are one entry. */
	FOR_EACH(const struct thread_totals, thread, process->threads)
		if (!thread->tid)
			g_strlcat(count.text, " or more", sizeof(count.text));
	return count;
}

char *process_short_command(const struct process *process)
{
	g_autofree char *command =
		text_printable(*process->command ? process->command : process->name);

	if (g_utf8_strlen(command, -1) <= MAX_COMMAND_CHARACTERS)
		return g_steal_pointer(&command);
	*g_utf8_offset_to_pointer(command, MAX_COMMAND_CHARACTERS) = '\0';
	return g_strconcat(command, "…", NULL);
}

char *process_headline(const struct process *process)
{
	g_autofree char *command = process_short_command(process);
	g_autofree char *ending = process_ending(process);
	GString *line = g_string_new(command);

	g_string_append_printf(line, " (pid %d", process->pid);
	if (process->allocator != ALLOCATOR_NONE)
		g_string_append_printf(line, ", %s", allocator_name(process->allocator));
	if (process->threads->len > 1)
		g_string_append_printf(line, ", %s", count_of_threads(process, 0, "thread").text);
	g_string_append_printf(line, ") %s after %s", ending,
			       format_duration(process_duration_ns(process)).text);
	return g_string_free(line, FALSE);
}
