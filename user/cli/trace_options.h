/* The options that every tracing command has. */
#pragma once

#include "cli/command.h"
#include "trace/trace.h"

/* Both fill a struct trace_settings. The second is for commands that attach. */
extern const struct option_spec trace_options[];
extern const struct option_spec overhead_options[];

struct error *trace_options_check(const struct trace_settings *settings);
