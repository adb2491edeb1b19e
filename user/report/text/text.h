/* The report for a person. */
#pragma once

#include "report/view/view.h"

void text_write(const struct view *view, FILE *out);
/* The report that ends a trace or a scan. saved_path, which may be NULL, is for the next steps. */
void text_report_after_trace(const struct profile *profile, const char *saved_path, FILE *out);
/* The whole output of `heaptap explain`. */
void text_write_explanation(const struct view *view, FILE *out);
