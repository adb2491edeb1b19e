/* Where a process's RSS is, and what can be done about it, in words. */
#pragma once

#include <stdio.h>

#include "profile/profile.h"

/* Appends to an array of struct finding: sizes and cures, the largest first. Often nothing. */
void memory_findings_add(GArray *findings, const struct process *process);

/* The whole of `heaptap explain`. */
void memory_text_explain(const struct process *process, FILE *out);
