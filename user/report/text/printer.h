/* Where the text report goes, and the lines that all its sections print. */
#pragma once

#include "base/text.h"
#include "report/findings/findings.h"
#include "report/text/style.h"
#include "report/view/label.h"

#define AMOUNT_COLUMNS 11
#define DEFAULT_ROWS 5

struct printer {
	FILE *out;
	struct style style;
	const struct view *view;
	unsigned rows; /* in each list */
};

/* Text that is printed to memory, to learn its length. */
struct draft {
	struct printer printer;
	char *text; /* for free() */
	size_t size;
};

void draft_begin(struct draft *draft, const struct printer *like);
/* Returns the number of lines, with those that a terminal would wrap. */
unsigned draft_end(struct draft *draft);

/* After an empty line: the title, and then a summary. */
void print_heading(const struct printer *printer, const char *title, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
/* Ends a line that is `column` wide so far with the label of one of some struct view_call. */
void print_call(const struct printer *printer, const GArray *calls, guint row, int column);
/* Those of an array of struct finding that have the role. */
void print_findings(const struct printer *printer, const GArray *findings, enum finding_role role);
/* The same as a paragraph of their own, if there are any. */
void print_paragraph(const struct printer *printer, const GArray *findings, enum finding_role role);
/* The verdicts, the next steps and the line on trust, as one paragraph. */
void print_answers(const struct printer *printer, const GArray *findings);
/* The section that ends a report. */
void print_notes(const struct printer *printer, const GArray *findings);
/* "AT EXIT", or "AT THE END" of the trace. */
const char *end_title(const struct process *process);
