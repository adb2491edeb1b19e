/* Where the text report goes, and the lines that all its sections print. */
#pragma once

#include "base/text.h"
#include "report/findings/findings.h"
#include "report/text/style.h"
#include "report/view/label.h"

#define AMOUNT_COLUMNS 11

struct printer {
	FILE *out;
	struct style style;
	const struct view *view;
	unsigned rows; /* in each list */
};

/* After an empty line: the title, and then a summary. */
void print_heading(const struct printer *printer, const char *title, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
/* Ends a line that is `column` wide so far with the label of one of some struct view_call. */
void print_call(const struct printer *printer, const GArray *calls, guint row, int column);
/* Frees the array of struct finding. */
void print_findings(const struct printer *printer, const char *indent, GArray *findings);
/* "AT EXIT", or "AT THE END" of the trace. */
const char *end_title(const struct process *process);
