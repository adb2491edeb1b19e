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
	const struct finding finding = { kind, ROLE_VERDICT, text_printable(text), site,
					 METRIC_LIVE_BYTES };

	g_array_append_val(findings, finding);
}

void findings_set_metric(GArray *findings, enum metric metric)
{
	g_array_index(findings, struct finding, findings->len - 1).metric = metric;
}

void findings_set_role(GArray *findings, enum finding_role role)
{
	g_array_index(findings, struct finding, findings->len - 1).role = role;
}

void findings_add_next(GArray *findings, const char *format, ...)
{
	g_autofree char *text = FORMAT_ARGUMENTS(format);

	if (findings_say(findings, text))
		return;
	findings_add(findings, FINDING_ADVICE, 0, "%s", text);
	findings_set_role(findings, ROLE_NEXT);
}

void findings_copy(GArray *findings, const GArray *from, enum finding_role first,
		   enum finding_role last)
{
	FOR_EACH(const struct finding, finding, from) {
		struct finding copy = *finding;

		if (copy.role < first || copy.role > last || findings_say(findings, copy.text))
			continue;
		copy.text = g_strdup(copy.text);
		g_array_append_val(findings, copy);
	}
}

void findings_demote(GArray *findings, guint first, enum finding_role role)
{
	for (guint i = first; i < findings->len; i++) {
		struct finding *finding = &g_array_index(findings, struct finding, i);

		if (finding->role == ROLE_VERDICT)
			finding->role = role;
	}
}

guint findings_count(const GArray *findings, enum finding_role role)
{
	guint count = 0;

	FOR_EACH(const struct finding, finding, findings)
		count += finding->role == role;
	return count;
}

bool findings_say(const GArray *findings, const char *text)
{
	FOR_EACH(const struct finding, finding, findings)
		if (g_str_equal(finding->text, text))
			return true;
	return false;
}

bool findings_warn(const GArray *findings)
{
	FOR_EACH(const struct finding, finding, findings)
		if (finding->role == ROLE_VERDICT && finding->kind == FINDING_WARNING)
			return true;
	return false;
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
