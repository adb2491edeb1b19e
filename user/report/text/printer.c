#include "report/text/printer.h"

#define MIN_LABEL_COLUMNS 40

void print_heading(const struct printer *printer, const char *title, const char *format, ...)
{
	g_autofree char *summary = FORMAT_ARGUMENTS(format);

	fprintf(printer->out, "\n%s%s%s  %s\n", printer->style.bold, title, printer->style.reset,
		summary);
}

void print_call(const struct printer *printer, const GArray *calls, guint row, int column)
{
	const struct view_call *call = &g_array_index(calls, struct view_call, row);
	g_autofree char *label = call_label_in_list(
		calls, row, MAX((int)printer->style.columns - column, MIN_LABEL_COLUMNS));
	const int name_length = call->culprit ? (int)strlen(call->culprit->frame->name) : 0;

	fprintf(printer->out, "%s%.*s%s%s\n", printer->style.bold, name_length, label,
		printer->style.reset, label + name_length);
}

const char *end_title(const struct process *process)
{
	return process->ending == ENDING_EXITED ? "AT EXIT" : "AT THE END";
}

void print_findings(const struct printer *printer, const char *indent, GArray *findings)
{
	const struct style *style = &printer->style;
	/* In a file each sentence keeps to one line, for grep. */
	const size_t columns = isatty(fileno(printer->out)) ? style->columns : SIZE_MAX;
	g_autofree char *deeper = g_strconcat(indent, "  ", NULL);

	FOR_EACH(const struct finding, finding, findings) {
		fputs(finding->kind == FINDING_WARNING	? style->red
		      : finding->kind == FINDING_ADVICE ? style->yellow
							: "",
		      printer->out);
		g_autofree char *line = g_strconcat(indent, finding->text, NULL);

		print_wrapped(printer->out, line, columns, deeper);
		fprintf(printer->out, "%s\n", style->reset);
	}
	g_array_unref(findings);
}
