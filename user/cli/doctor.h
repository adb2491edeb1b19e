/* The parts of `heaptap doctor`. Each prints its verdicts, one on a line. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Something works. */
void verdict_ok(const char *topic, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Tracing works, with the limit that the error describes. These two take the error. */
void verdict_limit(const char *topic, struct error *limit);
/* Tracing does not work. */
void verdict_problem(const char *topic, struct error *problem);

/* Each returns false if it found a problem. */
bool examine_machine(void);
bool examine_target(pid_t pid);
