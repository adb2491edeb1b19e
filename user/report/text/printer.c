#include "report/text/printer.h"

#define MIN_LABEL_COLUMNS 40

void draft_begin(struct draft *draft, const struct printer *like)
{
	draft->printer = *like;
	draft->printer.out = open_memstream(&draft->text, &draft->size);
	if (!draft->printer.out)
		g_error("out of memory");
}

unsigned draft_end(struct draft *draft)
{
	const struct style *style = &draft->printer.style;
	unsigned lines = 0, column = 0;

	fclose(draft->printer.out);
	for (const char *at = draft->text; *at; at++) {
		const bool continues_character = (*at & 0xc0) == 0x80;

		if (*at == '\033') {
			at = strchr(at, 'm') ?: at;
		} else if (*at == '\n') {
			lines++;
			column = 0;
		} else if (style->is_terminal && !continues_character &&
			   ++column > style->columns) {
			lines++;
			column = 1;
		}
	}
	return lines;
}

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

void print_findings(const struct printer *printer, const GArray *findings, enum finding_role role)
{
	const struct style *style = &printer->style;
	/* In a file each sentence keeps to one line, for grep. */
	const size_t columns = style->is_terminal ? style->columns : SIZE_MAX;
	const char *lead = role == ROLE_NEXT ? "  Next: " : "  ";

	FOR_EACH(const struct finding, finding, findings) {
		if (finding->role != role)
			continue;

		g_autofree char *line = g_strconcat(lead, finding->text, NULL);

		fputs(finding->kind == FINDING_WARNING	? style->red
		      : finding->kind == FINDING_ADVICE ? style->yellow
							: "",
		      printer->out);
		print_wrapped(printer->out, line, columns, "    ");
		fprintf(printer->out, "%s\n", style->reset);
		lead = role == ROLE_NEXT ? "  Also: " : lead;
	}
}

void print_paragraph(const struct printer *printer, const GArray *findings, enum finding_role role)
{
	if (findings_count(findings, role))
		fputc('\n', printer->out);
	print_findings(printer, findings, role);
}

void print_answers(const struct printer *printer, const GArray *findings)
{
	if (findings_count(findings, ROLE_VERDICT) || findings_count(findings, ROLE_NEXT) ||
	    findings_count(findings, ROLE_TRUST))
		fputc('\n', printer->out);
	for (enum finding_role role = ROLE_VERDICT; role <= ROLE_TRUST; role++)
		print_findings(printer, findings, role);
}

void print_notes(const struct printer *printer, const GArray *findings)
{
	if (findings_count(findings, ROLE_NOTE))
		fprintf(printer->out, "\n%sNOTES%s\n", printer->style.bold, printer->style.reset);
	print_findings(printer, findings, ROLE_NOTE);
}
