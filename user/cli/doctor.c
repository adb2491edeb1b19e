#include "cli/doctor.h"

#include "base/text.h"
#include "cli/command.h"
#include "report/text/style.h"
#include "target/process.h"

static void print_line(const char *colour, const char *verdict, const char *topic, const char *text)
{
	g_autofree char *printable = text_printable(text);

	printf("  %s%-8s%s%-15s%s\n", colour, verdict, style_for(stdout).reset, topic, printable);
}

static void print_error(const char *colour, const char *verdict, const char *topic,
			struct error *error)
{
	print_line(colour, verdict, topic, error->message);
	if (error->hint)
		print_line("", "", "", error->hint);
	error_free(error);
}

void verdict_ok(const char *topic, const char *format, ...)
{
	g_autofree char *text = FORMAT_ARGUMENTS(format);

	print_line(style_for(stdout).green, "ok", topic, text);
}

void verdict_limit(const char *topic, struct error *limit)
{
	print_error(style_for(stdout).yellow, "limit", topic, limit);
}

void verdict_problem(const char *topic, struct error *problem)
{
	print_error(style_for(stdout).red, "problem", topic, problem);
}

static struct error *run(char **operands, int *status)
{
	pid_t pid = 0;

	if (operands[0])
		TRY(process_find(operands[0], &pid));
	if (!examine_machine())
		*status = 1;
	if (pid && !examine_target(pid))
		*status = 1;
	if (*status)
		printf("\nTracing with BPF will not work until each problem is mended.\n");
	else
		printf("\nReady to trace.\n");
	return NULL;
}

COMMAND(.name = "doctor", .rank = 120, .operands = "[TARGET]",
	.summary = "Show what this kernel, user and target allow",
	.description =
		"Tries each thing that tracing needs, and says how to mend what fails. A limit\n"
		"costs speed or some figures; a problem prevents tracing, and makes the exit\n"
		"status 1. TARGET is a pid or a process name. It is only read, never probed.\n",
	.examples = "sudo heaptap doctor\n"
		    "sudo heaptap doctor nginx\n",
	.max_operands = 1, .run = run);
