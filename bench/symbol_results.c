#include "bench/symbol_results.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "bench/benchmark_json.h"

static uint64_t average(const struct spread *spread, uint64_t passes)
{
	return spread->sum == UNMEASURED ? UNMEASURED : (spread->sum + passes / 2) / passes;
}

static void write_json_spread(struct json_writer *json, const char *name,
			      const struct spread *spread, uint64_t passes)
{
	const char *const prefixes[] = { "AVG_", "MIN_", "MAX_" };
	const uint64_t figures[] = { average(spread, passes), spread->min, spread->max };

	for (size_t i = 0; i < G_N_ELEMENTS(figures); i++) {
		g_autofree char *key = g_strconcat(prefixes[i], name, NULL);

		json_figure(json, key, figures[i]);
	}
}

static void write_json_counters(struct json_writer *json, const struct region *region)
{
	json_figure(json, "MALLOC_CALLS", average(&region->allocations, region->passes));
	json_figure(json, "MALLOC_BYTES", average(&region->allocated_bytes, region->passes));
	json_figure(json, "FREE_CALLS", average(&region->frees, region->passes));
	json_figure(json, "FREE_BYTES", average(&region->freed_bytes, region->passes));
	json_figure(json, "PEAK_BYTES", average(&region->peak_bytes, region->passes));
	json_figure(json, "histogram_iterations", region->passes);
	json_histogram(json, "histogram", &region->sizes);
}

static void write_json_addresses(struct json_writer *json, const GArray *addresses)
{
	g_autoptr(GString) list = g_string_new(NULL);

	FOR_EACH(const uint64_t, address, addresses)
		g_string_append_printf(list, "%s0x%" PRIx64, list->len ? "," : "", *address);
	json_text(json, "addresses", list->str);
}

static void write_json_row(struct json_writer *json, const struct symbol_results *results,
			   const struct symbol_row *row)
{
	const struct case_memory *memory = &row->memory;

	benchmark_begin_run(json, &(struct benchmark_run){
					  .name = row->symbol_case->name,
					  .family_index = row->case_index,
					  .repetitions = results->repetitions,
					  .repetition_index = row->repetition,
					  .iterations = row->times.iterations,
					  .real_ns = row->times.lookup_ns,
					  .cpu_ns = row->times.lookup_cpu_ns,
				  });
	json_text(json, "label", row->symbol_case->file);
	json_figure(json, "open_and_lookup_ns", row->times.open_and_lookup_ns);
	write_json_addresses(json, row->symbol_case->addresses);
	json_figure(json, "hits", row->times.hits);
	write_json_spread(json, "ALLOCATED_BYTES", &memory->allocated_bytes, memory->passes);
	write_json_spread(json, "RSS_BYTES", &memory->rss_bytes, memory->passes);
	if (results->regions)
		write_json_counters(json, &results->regions[row->case_index]);
	json_end_object(json);
}

void symbol_results_write_json(const struct symbol_results *results, FILE *out)
{
	struct json_writer json = { .out = out, .indent_depth = 3 };
	g_autofree char *allocator = own_allocator_name();

	json_begin_object(&json, NULL);
	benchmark_begin_context(&json);
	json_text(&json, "allocator", allocator);
	if (!results->regions)
		json_text(&json, "kernel_counters_omitted", results->why_uncounted);
	json_end_object(&json);
	json_begin_array(&json, "benchmarks");
	FOR_EACH(const struct symbol_row, row, results->rows)
		write_json_row(&json, results, row);
	json_end_array(&json);
	json_end_object(&json);
}

static void write_cell(FILE *out, uint64_t figure)
{
	fprintf(out, " %9s", figure == UNMEASURED ? "-" : format_count(figure).text);
}

static void write_spread_cells(FILE *out, const struct spread *spread, uint64_t passes)
{
	write_cell(out, average(spread, passes));
	write_cell(out, spread->min);
	write_cell(out, spread->max);
}

static void write_name(FILE *out, const struct symbol_row *row, int width)
{
	g_autofree char *name = text_printable(row->symbol_case->name);

	fprintf(out, "%-*s", width, name);
}

static void write_heading(FILE *out, int name_width, bool has_counters)
{
	fprintf(out, "%-*s %21s %29s %29s%s\n", name_width, "", "----- median ns -----",
		"------ ALLOCATED_BYTES ------", "--------- RSS_BYTES ---------",
		has_counters ? " -------- counted in the kernel --------" : "");
	fprintf(out, "%-*s %10s %10s %9s %9s %9s %9s %9s %9s", name_width, "case", "lookups",
		"with open", "avg", "min", "max", "avg", "min", "max");
	if (has_counters)
		fprintf(out, " %9s %9s %9s %9s", "mallocs", "bytes", "frees", "peak");
	fputc('\n', out);
}

static void write_row(FILE *out, const struct symbol_row *row, const struct region *region)
{
	fprintf(out, " %10s %10s", format_count(row->times.lookup_ns).text,
		format_count(row->times.open_and_lookup_ns).text);
	write_spread_cells(out, &row->memory.allocated_bytes, row->memory.passes);
	write_spread_cells(out, &row->memory.rss_bytes, row->memory.passes);
	if (region) {
		write_cell(out, average(&region->allocations, region->passes));
		write_cell(out, average(&region->allocated_bytes, region->passes));
		write_cell(out, average(&region->frees, region->passes));
		write_cell(out, average(&region->peak_bytes, region->passes));
	}
	fputc('\n', out);
}

/* By powers of two, to fit a line. */
static void write_sizes(FILE *out, const struct region *region)
{
	uint64_t counts[64] = { 0 };

	for (uint32_t i = 0; i < region->sizes.length; i++)
		counts[g_bit_storage(bin_floor(region->sizes.bins[i].bin)) - 1] +=
			region->sizes.bins[i].count;
	for (unsigned bits = 0; bits < 64; bits++) {
		if (counts[bits])
			fprintf(out, " %" PRIu64 ":%g", bits ? UINT64_C(1) << bits : 0,
				(double)counts[bits] / region->passes);
	}
	fputc('\n', out);
}

void symbol_results_write_table(const struct symbol_results *results, FILE *out)
{
	const struct symbol_row *rows = (const struct symbol_row *)results->rows->data;
	const struct region *regions = results->regions;
	g_autofree char *allocator = own_allocator_name();
	int width = 0;

	for (guint i = 0; i < results->rows->len; i++)
		width = MAX(width, (int)strlen(rows[i].symbol_case->name));
	fprintf(out,
		"Each iteration opens its file afresh. Figures are per iteration, under %s.\n\n",
		allocator);
	write_heading(out, width, regions);
	for (guint i = 0; i < results->rows->len; i++) {
		write_name(out, &rows[i], width);
		write_row(out, &rows[i], regions ? &regions[rows[i].case_index] : NULL);
	}
	if (!regions) {
		fprintf(out, "\nThe kernel's counters are left out: %s\n", results->why_uncounted);
		return;
	}
	fputs("\nHistogram of allocation sizes, as FROM_BYTES:COUNT\n", out);
	for (guint i = 0; i < results->rows->len; i += results->repetitions) {
		write_name(out, &rows[i], width);
		write_sizes(out, &regions[rows[i].case_index]);
	}
}
