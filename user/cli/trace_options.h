/* The options that every tracing command has. */
#pragma once

#include "cli/command.h"
#include "trace/trace.h"

/* Each fills a struct trace_settings. The last two are for commands that attach. */
extern const struct option_spec trace_options[];
extern const struct option_spec overhead_options[];
extern const struct option_spec duration_options[];

struct error *trace_options_check(const struct trace_settings *settings);
