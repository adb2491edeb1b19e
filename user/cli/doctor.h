/* The parts of `heaptap doctor`. Each prints its verdicts, one on a line. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct examination {
	unsigned problems;
};

/* Something works. */
void verdict_ok(const char *topic, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Tracing works, with the limit that the error describes. These two take the error. */
void verdict_limit(const char *topic, struct error *limit);
/* Tracing does not work. */
void verdict_problem(struct examination *examination, const char *topic, struct error *problem);

void examine_machine(struct examination *examination);
void examine_target(struct examination *examination, pid_t pid);
