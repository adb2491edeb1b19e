/*
 * Protobuf messages that follow each other are read as one, with their lists joined. So each item
 * is written as a Profile of its own when it is first needed, and nothing is held back.
 */
#include "report/export/formats.h"

#define ZLIB_CONST
#include <zlib.h>

#include "base/text.h"
#include "pprof.pb-c.h"
#include "report/findings/findings.h"

#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define DEFAULT_MEMORY_LEVEL 8
#define PIECE_BYTES 65536
#define STANDARD_TYPES 4
#define CUMULATIVE_COMMENT                                                                      \
	"Allocations are estimates: each trace also stands for the pause before it. In use is " \
	"what the last trace saw allocated and not freed."
#define CONTINUOUS_COMMENT "Blocks from before the sampling began are not included."

struct pprof {
	const struct view *view;
	FILE *out;
	z_stream gzip;
	GByteArray *pending;
	GHashTable *strings;   /* by text, to the index */
	GHashTable *functions; /* by the indices of name and file, to the id */
	GHashTable *mappings;  /* by struct module *, to the id */
	/* By frame; 0 until written. Parca demands ids of 1, 2, 3 in the order of the file. */
	uint32_t *location_ids;
	uint32_t location_count;
	bool is_cumulative;
	size_t value_count;
};

static void compress_pending(struct pprof *pprof, int flush)
{
	Bytef piece[PIECE_BYTES];

	pprof->gzip.next_in = pprof->pending->data;
	pprof->gzip.avail_in = pprof->pending->len;
	do {
		pprof->gzip.next_out = piece;
		pprof->gzip.avail_out = sizeof(piece);
		deflate(&pprof->gzip, flush);
		fwrite(piece, 1, sizeof(piece) - pprof->gzip.avail_out, pprof->out);
	} while (!pprof->gzip.avail_out);
	g_byte_array_set_size(pprof->pending, 0);
}

static void emit(struct pprof *pprof, const Pprof__Profile *part)
{
	const guint start = pprof->pending->len;

	g_byte_array_set_size(pprof->pending, start + pprof__profile__get_packed_size(part));
	pprof__profile__pack(part, pprof->pending->data + start);
	if (pprof->pending->len > PIECE_BYTES)
		compress_pending(pprof, Z_NO_FLUSH);
}

#define EMIT_ITEM(pprof, list, item)                        \
	do {                                                \
		__typeof__(item) items[] = { item };        \
		Pprof__Profile part = PPROF__PROFILE__INIT; \
		part.n_##list = 1;                          \
		part.list = items;                          \
		emit(pprof, &part);                         \
	} while (0)

static int64_t string_index(struct pprof *pprof, const char *text)
{
	void *index;

	text = text ?: "";
	if (!g_hash_table_lookup_extended(pprof->strings, text, NULL, &index)) {
		/* pprof prints names to a terminal as they are. */
		g_autofree char *printable = text_printable(text);

		index = GUINT_TO_POINTER(g_hash_table_size(pprof->strings));
		g_hash_table_insert(pprof->strings, g_strdup(text), index);
		EMIT_ITEM(pprof, string_table, printable);
	}
	return GPOINTER_TO_UINT(index);
}

static uint64_t mapping_id(struct pprof *pprof, const struct module *module)
{
	Pprof__Mapping mapping = PPROF__MAPPING__INIT;

	mapping.id = GPOINTER_TO_UINT(g_hash_table_lookup(pprof->mappings, module));
	if (mapping.id || !module)
		return mapping.id;
	mapping.id = g_hash_table_size(pprof->mappings) + 1;
	/* A profile's addresses are relative to the file, as if the file were mapped at 0. */
	mapping.memory_limit = UINT64_C(1) << 48;
	mapping.filename = string_index(pprof, module->path);
	mapping.build_id = string_index(pprof, module->build_id);
	/* Or pprof would name frames from whatever file has that path on its own machine. */
	mapping.has_functions = mapping.has_filenames = true;
	mapping.has_line_numbers = mapping.has_inline_frames = true;
	g_hash_table_insert(pprof->mappings, (void *)module, GUINT_TO_POINTER(mapping.id));
	EMIT_ITEM(pprof, mapping, &mapping);
	return mapping.id;
}

static uint64_t function_id(struct pprof *pprof, const struct view_frame *frame)
{
	Pprof__Function function = PPROF__FUNCTION__INIT;

	function.system_name = string_index(pprof, frame->source->function ?: frame->name);
	function.filename = string_index(pprof, frame->source->file);

	void *key = GSIZE_TO_POINTER(function.filename << 32 | function.system_name);

	function.id = GPOINTER_TO_UINT(g_hash_table_lookup(pprof->functions, key));
	if (!function.id) {
		function.id = g_hash_table_size(pprof->functions) + 1;
		function.name = string_index(pprof, frame->name);
		g_hash_table_insert(pprof->functions, key, GUINT_TO_POINTER(function.id));
		EMIT_ITEM(pprof, function, &function);
	}
	return function.id;
}

static uint64_t location_id(struct pprof *pprof, const struct view_stack *at)
{
	uint32_t *id = &pprof->location_ids[at->frame->index];

	if (*id)
		return *id;

	g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
	Pprof__Location location = PPROF__LOCATION__INIT;

	location.id = *id = ++pprof->location_count;
	location.mapping_id = mapping_id(pprof, at->frame->module);
	location.address = at->frame->address;
	for (; at; at = at->frame->is_inlined ? at->caller : NULL) {
		Pprof__Line line = PPROF__LINE__INIT;

		line.function_id = function_id(pprof, at->frame);
		line.line = at->frame->source->line;
		g_ptr_array_add(lines, g_memdup2(&line, sizeof(line)));
	}
	location.n_line = lines->len;
	location.line = (Pprof__Line **)lines->pdata;
	EMIT_ITEM(pprof, location, &location);
	return *id;
}

static void list_locations(struct pprof *pprof, const struct view_stack *stack, GArray *ids)
{
	/* A sample with no location would be missing from pprof's views, though not its totals. */
	static const struct frame no_source;
	const struct view_frame no_frame = {
		.source = &no_source,
		.index = pprof->view->frames->len,
		.name = "(no stack)",
	};
	const struct view_stack no_stack = { .frame = &no_frame };
	bool starts_location = true;

	g_array_set_size(ids, 0);
	for (const struct view_stack *at = stack ?: &no_stack; at; at = at->caller) {
		if (starts_location) {
			const uint64_t id = location_id(pprof, at);

			g_array_append_val(ids, id);
		}
		starts_location = !at->frame->is_inlined;
	}
}

static Pprof__Label label(struct pprof *pprof, const char *key, const char *value)
{
	Pprof__Label made = PPROF__LABEL__INIT;

	made.key = string_index(pprof, key);
	made.str = string_index(pprof, value);
	return made;
}

static void emit_samples(struct pprof *pprof, const struct view_process *process)
{
	g_autoptr(GArray) ids = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autofree char *pid = g_strdup_printf("%d", process->process->pid);
	Pprof__Label pid_label = label(pprof, "pid", pid);
	Pprof__Label name_label = label(pprof, "process", process->process->name);
	Pprof__Label *labels[] = { &pid_label, &name_label };

	FOR_EACH(const struct view_site, site, process->sites) {
		const struct site *figures = site->figures;
		int64_t values[STANDARD_TYPES + 1] = {
			raw_or_zero(figures->allocations),
			raw_or_zero(figures->allocated_bytes),
			(int64_t)figures->live_blocks, /* negative in a difference */
			(int64_t)figures->live_bytes,
			figure_or_zero(metric_value(pprof->view->metric, figures)),
		};
		Pprof__Sample sample = PPROF__SAMPLE__INIT;

		view_progress(pprof->view, process, site);
		list_locations(pprof, site->call.stack, ids);
		sample.n_location_id = ids->len;
		sample.location_id = &g_array_index(ids, uint64_t, 0);
		sample.n_value = pprof->value_count;
		sample.value = values;
		sample.n_label = *process->process->name ? 2 : 1;
		sample.label = labels;
		EMIT_ITEM(pprof, sample, &sample);
	}
}

static Pprof__ValueType value_type(struct pprof *pprof, const char *name, bool is_bytes)
{
	Pprof__ValueType type = PPROF__VALUE_TYPE__INIT;

	type.type = string_index(pprof, name);
	type.unit = string_index(pprof, is_bytes ? "bytes" : "count");
	return type;
}

/* Unless told: what is in use, as for Go; but a program that has ended has little in use. */
static const char *default_type(const struct view *view)
{
	static const char *const standard[METRIC_COUNT] = {
		[METRIC_ALLOCATIONS] = "alloc_objects",
		[METRIC_ALLOCATED_BYTES] = "alloc_space",
		[METRIC_LIVE_BYTES] = "inuse_space",
	};

	if (view->options.metric == METRIC_NOT_CHOSEN && view->profile->attached)
		return standard[METRIC_LIVE_BYTES];
	return standard[view->metric] ?: metric_specs[view->metric].name;
}

static void emit_header(struct pprof *pprof)
{
	const struct view *view = pprof->view;
	const char *const names[STANDARD_TYPES + 1] = {
		"alloc_objects",
		"alloc_space",
		"inuse_objects",
		"inuse_space",
		metric_specs[view->metric].name,
	};
	g_autoptr(GArray) findings = findings_about_trace(view, true);
	Pprof__ValueType period_type = value_type(pprof, "space", true);
	Pprof__Profile header = PPROF__PROFILE__INIT;

	for (size_t i = 0; i < pprof->value_count; i++) {
		Pprof__ValueType type = value_type(
			pprof, names[i],
			i < STANDARD_TYPES ? i % 2 : metric_specs[view->metric].is_bytes);

		EMIT_ITEM(pprof, sample_type, &type);
	}
	FOR_EACH(const struct finding, finding, findings) {
		int64_t comment = string_index(pprof, finding->text);

		if (finding->kind == FINDING_WARNING)
			EMIT_ITEM(pprof, comment, comment);
	}
	header.time_nanos = view->profile->start_unix_ns;
	if (pprof->is_cumulative) {
		int64_t comment = string_index(pprof, view->profile->injected ? CONTINUOUS_COMMENT
									      : CUMULATIVE_COMMENT);

		EMIT_ITEM(pprof, comment, comment);
		/* Parca takes a profile that has a duration for the events of that time alone. */
		header.time_nanos += view->profile->duration_ns;
	} else {
		header.duration_nanos = view->profile->duration_ns;
	}
	header.period_type = &period_type;
	header.period = view->profile->sample_bytes ?: 1;
	header.default_sample_type = string_index(pprof, default_type(view));
	emit(pprof, &header);
}

/* pprof takes the first mapping for the program. */
static void emit_main_mapping(struct pprof *pprof)
{
	g_autoptr(GPtrArray) processes = view_rank_processes(pprof->view);

	if (!processes->len)
		return;
	FOR_EACH(const struct view_site, site, ((struct view_process *)processes->pdata[0])->sites)
		for (const struct view_stack *at = site->call.stack; at; at = at->caller)
			if (!at->caller && !at->frame->is_wrapper &&
			    mapping_id(pprof, at->frame->module))
				return;
}

static void write_profile(const struct view *view, bool is_cumulative, FILE *out)
{
	g_autoptr(GByteArray) pending = g_byte_array_new();
	g_autoptr(GHashTable) strings =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GHashTable) functions = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) mappings = g_hash_table_new(NULL, NULL);
	g_autofree uint32_t *location_ids = g_new0(uint32_t, view->frames->len + 1);
	struct pprof pprof = {
		.view = view,
		.out = out,
		.pending = pending,
		.strings = strings,
		.functions = functions,
		.mappings = mappings,
		.location_ids = location_ids,
		.is_cumulative = is_cumulative,
		.value_count = STANDARD_TYPES + (view->metric > METRIC_LIVE_BYTES),
	};

	if (deflateInit2(&pprof.gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
			 DEFAULT_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
		g_error("no memory to compress the profile");
	string_index(&pprof, "");
	emit_header(&pprof);
	emit_main_mapping(&pprof);
	FOR_EACH(const struct view_process, process, view->processes)
		emit_samples(&pprof, process);
	compress_pending(&pprof, Z_FINISH);
	deflateEnd(&pprof.gzip);
}

void pprof_write(const struct view *view, FILE *out)
{
	write_profile(view, false, out);
}

void pprof_write_cumulative(const struct view *view, FILE *out)
{
	write_profile(view, true, out);
}
