#include "serve/exposition.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "profile/schema.h"

static const struct gauge {
	const char *name;
	const char *help;
	const char *field; /* of a memory reading */
	const char *label; /* for its members, if it has any */
} gauges[] = {
	{ "rss_bytes", "Resident memory.", "rss_bytes", NULL },
	{ "peak_rss_bytes", "The most resident memory so far.", "peak_rss_bytes", NULL },
	{ "swap_bytes", "Memory that is swapped out.", "swap_bytes", NULL },
	{ "huge_page_bytes", "Resident memory in transparent huge pages.", "huge_page_bytes",
	  NULL },
	{ "arenas", "The allocator's arenas.", "arenas", NULL },
	{ "mallinfo_bytes", "What mallinfo would return.", "mallinfo", "field" },
	{ "ledger_bytes", "Resident memory by its use. The parts add up to RSS.", "ledger",
	  "part" },
	{ "heap_free_bytes", "Free heap that is resident, by what keeps it so.", "heap_free_parts",
	  "part" },
	{ "pss_bytes", "Resident memory, with shared pages split among their processes.",
	  "pss_bytes", NULL },
	{ "private_bytes", "Resident memory that no other process has.", "private_bytes", NULL },
	{ "descriptor_bytes", "Memory that open descriptors hold, beside RSS.", "descriptor_bytes",
	  NULL },
	{ "unjoined_threads", "Threads that ended and were not joined.", "unjoined_threads", NULL },
	{ "cgroup_bytes", "The limit of the process's cgroup, and what counts against it.",
	  "cgroup", "field" },
};

#define COUNT(member) offsetof(struct trace_counts, member)

static const struct counter {
	const char *name;
	const char *help;
	size_t offset;
} counters[] = {
	{ "traces_total", "Traces that were made.", COUNT(traces) },
	{ "traces_failed_total", "Traces that could not be made.", COUNT(failed) },
	{ "traces_incomplete_total", "Traces whose counts may be wrong.", COUNT(incomplete) },
	{ "traces_cut_short_total", "Traces that the overhead limit ended.", COUNT(cut_short) },
	{ "traced_seconds_total", "Time spent tracing.", COUNT(traced_ns) },
	{ "overhead_seconds_total", "CPU time that tracing cost the target.", COUNT(overhead_ns) },
	{ "allocations_total", "Allocations while tracing.", COUNT(allocations) },
	{ "allocated_bytes_total", "Bytes allocated while tracing.", COUNT(allocated_bytes) },
	{ "frees_total", "Frees of blocks that a trace saw allocated.", COUNT(frees) },
	{ "freed_bytes_total", "The bytes of those frees.", COUNT(freed_bytes) },
	{ "failed_allocations_total", "Calls that failed while tracing.",
	  COUNT(failed_allocations) },
};

static const struct distribution {
	const char *name;
	const char *help;
	size_t bins_offset;
	size_t sum_offset;
} distributions[] = {
	{ "allocation_size_bytes", "Sizes allocated while tracing.", COUNT(allocation_sizes),
	  COUNT(allocated_bytes) },
	{ "free_size_bytes", "Sizes freed while tracing.", COUNT(free_sizes), COUNT(freed_bytes) },
};

static void begin_family(GString *out, const char *name, const char *type, const char *help)
{
	g_string_append_printf(out, "# HELP heaptap_%s %s\n# TYPE heaptap_%s %s\n", name, help,
			       name, type);
}

/* Printable text has no line breaks, which leaves two characters to escape. */
static void append_label(GString *out, const char *name, const char *value)
{
	g_autofree char *printable = text_printable(value);

	g_string_append_printf(out, "%s%s=\"", out->str[out->len - 1] == '{' ? "" : ",", name);
	for (const char *at = printable; *at; at++) {
		if (*at == '"' || *at == '\\')
			g_string_append_c(out, '\\');
		g_string_append_c(out, *at);
	}
	g_string_append_c(out, '"');
}

/* Leaves the labels open. */
static void begin_sample(GString *out, const char *name, const char *suffix,
			 const struct watched *target)
{
	g_string_append_printf(out, "heaptap_%s%s{", name, suffix);
	append_label(out, "target", target->name);
}

static void end_sample(GString *out, uint64_t value)
{
	g_string_append_printf(out, "} %" PRIu64 "\n", value);
}

static void append_seconds(GString *out, uint64_t ns)
{
	g_string_append_printf(out, " %" PRIu64 ".%09" PRIu64 "\n", ns / NS_PER_S, ns % NS_PER_S);
}

/* What was not measured has no sample. */
static void write_figure(GString *out, const struct gauge *gauge,
			 const struct process_reading *reading, const char *part, uint64_t value)
{
	if (value == UNMEASURED)
		return;
	begin_sample(out, gauge->name, "", reading->target);
	g_string_append_printf(out, ",pid=\"%d\"", reading->pid);
	append_label(out, "process", reading->name);
	if (part)
		append_label(out, gauge->label, part);
	end_sample(out, value);
}

static void write_gauge(GString *out, const struct gauge *gauge, const GArray *readings)
{
	const struct field *memory_fields = field_find(process_fields, "memory")->members;
	const struct field *field = field_find(memory_fields, gauge->field);

	begin_family(out, gauge->name, "gauge", gauge->help);
	FOR_EACH(const struct process_reading, reading, readings) {
		if (!field->members)
			write_figure(out, gauge, reading, NULL, field_get(field, &reading->memory));
		for (const struct field *part = field->members; part && part->name; part++)
			if (part->type == FIELD_FIGURE)
				write_figure(out, gauge, reading, part->name,
					     field_get(part, field_in(field, &reading->memory)));
	}
}

/* Not by name, since a process can make up any number of names. */
static void write_mappings(GString *out, const GArray *readings)
{
	static const struct gauge gauge = { "mapping_rss_bytes",
					    "Resident memory by the kind of its mapping.", NULL,
					    "kind" };

	begin_family(out, gauge.name, "gauge", gauge.help);
	FOR_EACH(const struct process_reading, reading, readings) {
		uint64_t bytes[MEMORY_KINDS] = { 0 };

		FOR_EACH(const struct memory_group, group, reading->memory.mappings)
			bytes[group->kind] += group->bytes;
		for (enum memory_kind kind = 0; kind < MEMORY_KINDS; kind++)
			write_figure(out, &gauge, reading, memory_kind_name(kind), bytes[kind]);
	}
}

static void write_presence(GString *out, const GPtrArray *targets, const GArray *readings)
{
	begin_family(out, "target_up", "gauge", "Whether the target runs, and could be read.");
	for (guint i = 0; i < targets->len; i++) {
		bool is_up = false;

		FOR_EACH(const struct process_reading, reading, readings)
			is_up |= reading->target == targets->pdata[i];
		begin_sample(out, "target_up", "", targets->pdata[i]);
		end_sample(out, is_up);
	}
}

static void write_counter(GString *out, const struct counter *counter, const struct watched *target)
{
	const uint64_t value = G_STRUCT_MEMBER(uint64_t, &target->counts, counter->offset);

	begin_sample(out, counter->name, "", target);
	if (g_str_has_suffix(counter->name, "_seconds_total"))
		append_seconds(g_string_append_c(out, '}'), value);
	else
		end_sample(out, value);
}

static void write_distribution(GString *out, const struct distribution *distribution,
			       const struct watched *target)
{
	const uint64_t *buckets = G_STRUCT_MEMBER_P(&target->counts, distribution->bins_offset);
	uint64_t below = 0;

	for (unsigned i = 0; i < SIZE_BUCKETS; i++) {
		begin_sample(out, distribution->name, "_bucket", target);
		if (i < SIZE_BUCKETS - 1)
			g_string_append_printf(out, ",le=\"%" PRIu64 "\"",
					       (SMALLEST_BUCKET << i) - 1);
		else
			append_label(out, "le", "+Inf");
		end_sample(out, below += buckets[i]);
	}
	begin_sample(out, distribution->name, "_sum", target);
	end_sample(out, G_STRUCT_MEMBER(uint64_t, &target->counts, distribution->sum_offset));
	begin_sample(out, distribution->name, "_count", target);
	end_sample(out, below);
}

void exposition_write(GString *out, const GPtrArray *targets, const GArray *readings,
		      uint64_t reading_age_ns)
{
	write_presence(out, targets, readings);
	begin_family(out, "reading_age_seconds", "gauge", "How long ago the memory was read.");
	append_seconds(g_string_append(out, "heaptap_reading_age_seconds"), reading_age_ns);
	for (size_t i = 0; i < G_N_ELEMENTS(gauges); i++)
		write_gauge(out, &gauges[i], readings);
	write_mappings(out, readings);
	for (size_t i = 0; i < G_N_ELEMENTS(counters); i++) {
		begin_family(out, counters[i].name, "counter", counters[i].help);
		for (guint j = 0; j < targets->len; j++)
			write_counter(out, &counters[i], targets->pdata[j]);
	}
	for (size_t i = 0; i < G_N_ELEMENTS(distributions); i++) {
		begin_family(out, distributions[i].name, "histogram", distributions[i].help);
		for (guint j = 0; j < targets->len; j++)
			write_distribution(out, &distributions[i], targets->pdata[j]);
	}
}
