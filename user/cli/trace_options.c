#include "cli/trace_options.h"

#include "base/clock.h"
#include "base/units.h"

#define FIELD(name) offsetof(struct trace_settings, name)

static struct error *parse_overhead(const char *text, void *field)
{
	double *percent = field;

	*percent = NO_OVERHEAD_LIMIT;
	if (!g_ascii_strcasecmp(text, "none"))
		return NULL;
	TRY(parse_percent(text, percent));
	if (*percent <= 0 || *percent > 100)
		return error_usage("'%s' must be above 0 and at most 100, or 'none'", text);
	return NULL;
}

const struct option_spec trace_options[] = {
	{ "stacks", 0, OPTION_CHOICE, FIELD(stacks), "all|none",
	  .help = "Take a stack for every allocation (the default), or none" },
	{ "sample", 0, OPTION_SIZE, FIELD(sample_bytes), "BYTES",
	  .help = "Take one stack in about this many bytes allocated", .must_be_positive = true },
	{ "max-memory", 0, OPTION_SIZE, FIELD(max_memory_bytes), "SIZE",
	  .help = "Cap on our tables (default: a quarter of what is free)",
	  .must_be_positive = true },
	{ "interval", 0, OPTION_DURATION, FIELD(interval_ns), "TIME",
	  .help = "Between timeline samples (default: 100ms)", .must_be_positive = true },
	{ "no-children", 0, OPTION_FLAG, FIELD(no_children), .help = "Leave descendants untraced" },
	{ 0 },
};

const struct option_spec overhead_options[] = {
	{ "inject", 0, OPTION_FLAG, FIELD(inject),
	  .help = "Sample from inside the target, at almost no cost to it" },
	{ "max-overhead", 0, OPTION_CUSTOM, FIELD(max_overhead_percent), "PERCENT|none",
	  .help = "Detach if probes take more of a thread's time (default: 30)",
	  .parse = parse_overhead },
	{ 0 },
};

const struct option_spec duration_options[] = {
	{ "duration", 'd', OPTION_DURATION, FIELD(duration_ns), "TIME",
	  .help = "Stop after this long (default: at Ctrl-C)", .must_be_positive = true },
	{ 0 },
};

struct error *trace_options_check(const struct trace_settings *settings)
{
	if (settings->sample_bytes && settings->stacks == STACKS_NONE)
		return error_usage(
			"--sample takes some stacks and --stacks none takes none: give one");
	if (settings->inject && settings->stacks == STACKS_NONE)
		return error_usage(
			"--inject takes some stacks and --stacks none takes none: give one");
	if (settings->max_memory_bytes && settings->max_memory_bytes < MIB)
		return error_usage("--max-memory must be 1M or more");
	if (settings->interval_ns < NS_PER_MS)
		return error_usage("--interval must be 1ms or more");
	return NULL;
}
