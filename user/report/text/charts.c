#include "report/text/sections.h"

#include <math.h>

#include "base/clock.h"

#define MAX_SPARK_COLUMNS 48
#define MIN_SPARK_COLUMNS 12
#define MIN_SPARK_SAMPLES 4
#define BAR_COLUMNS 14
#define MAX_CHART_ROWS 10
#define MAX_CHART_COLUMNS 2
#define SIZE_ORDERS 64

struct sparkline {
	const struct process *process;
	size_t columns;
	struct figure levels[MAX_SPARK_COLUMNS]; /* the highest in each */
};

static void plot(struct sparkline *line, uint64_t time_ns, struct figure level)
{
	const double share = (double)process_age_ns(line->process, time_ns) /
			     MAX(process_duration_ns(line->process), 1);
	struct figure *column =
		&line->levels[(size_t)CLAMP(ceil(share * line->columns) - 1, 0, line->columns - 1)];

	if (is_measured(level))
		figure_raise(column, figure_or_zero(level));
}

static void print_sparkline(const struct printer *printer, const char *title,
			    const struct sparkline *line)
{
	static const char *const blocks[] = { "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
	struct figure level = NOT_MEASURED;
	uint64_t top = 0;

	for (size_t i = 0; i < line->columns; i++)
		top = MAX(top, figure_or_zero(line->levels[i]));
	if (!top)
		return;
	fprintf(printer->out, "  %-5s %s", title, printer->style.cyan);
	for (size_t i = 0; i < line->columns; i++) {
		level = !is_measured(line->levels[i]) ? level : line->levels[i];
		fputs(!is_measured(level) ? " " : blocks[lround(7.0 * figure_or_zero(level) / top)],
		      printer->out);
	}
	fprintf(printer->out, "%s  0 to %s\n", printer->style.reset, format_size(top).text);
}

void print_timeline(const struct printer *printer, const struct view_process *shown)
{
	const struct process *process = shown->process;
	const size_t room = MIN(MAX_SPARK_COLUMNS, printer->style.columns - 26);
	const size_t columns = CLAMP(process->timeline->len, MIN_SPARK_COLUMNS, room);
	struct sparkline heap = { .process = process, .columns = columns }, rss = heap;

	if (process->timeline->len < MIN_SPARK_SAMPLES)
		return;
	FOR_EACH(const struct timeline_sample, sample, process->timeline) {
		plot(&heap, sample->time_ns, figure_of(sample->live_bytes));
		plot(&rss, sample->time_ns, sample->rss_bytes);
	}
	/* The peak is known even if it fell between two samples. */
	if (is_measured(process->peak_ns))
		plot(&heap, figure_or_zero(process->peak_ns),
		     figure_of(process->totals.peak_bytes));
	fputc('\n', printer->out);
	print_sparkline(printer, process->origin == ORIGIN_ATTACH ? "new" : "heap", &heap);
	print_sparkline(printer, "RSS", &rss);
	fprintf(printer->out, "        %s0%*s%s\n", printer->style.dim, (int)columns - 1,
		format_duration(process_duration_ns(process)).text, printer->style.reset);
}

struct chart {
	enum chart_axis axis;
	unsigned step; /* powers of two in a row of sizes */
	uint64_t counts[SIZE_ORDERS][MAX_CHART_COLUMNS];
	uint64_t most;
};

/* Sizes below 16 share row 0. Times go by powers of ten, and a bin by where it starts. */
static unsigned row_of(const struct chart *chart, uint32_t bin)
{
	if (chart->axis != AXIS_SIZE)
		return bin_floor(bin) < NS_PER_US ? 0 : (unsigned)log10(bin_floor(bin)) - 2;
	return bin < 16 ? 0 : 1 + (bin - 16) / 8 / chart->step;
}

static struct phrase row_label(const struct chart *chart, unsigned row)
{
	const bool is_time = chart->axis != AXIS_SIZE;
	const double from =
		is_time ? pow(10, row + 2) : ldexp(16, ((int)row - 1) * (int)chart->step);
	const double to = MIN(from * (is_time ? 10 : 1U << chart->step), 0x1.fffffffffffffp63);
	struct short_text (*const format)(uint64_t) = is_time ? format_duration : format_size;
	struct phrase label;

	if (row)
		g_snprintf(label.text, sizeof(label.text), "%s to %s", format(from).text,
			   format(!is_time && to <= KIB ? to - 1 : to).text);
	else
		g_snprintf(label.text, sizeof(label.text), "under %s", format(to).text);
	return label;
}

/* Returns how many rows have something in them. */
static unsigned fill_chart(struct chart *chart, const struct chart_column *columns, size_t count)
{
	unsigned rows = 0;

	for (size_t i = 0; i < count; i++) {
		for (uint32_t at = 0; at < columns[i].histogram->length; at++) {
			const struct bin_count *bin = &columns[i].histogram->bins[at];
			uint64_t *row = chart->counts[row_of(chart, bin->bin)];

			rows += !row[0] && !row[1] && bin->count;
			row[i] += bin->count;
			chart->most = MAX(chart->most, row[i]);
		}
	}
	return rows;
}

static void print_bar(const struct printer *printer, uint64_t count, uint64_t most, bool pads)
{
	static const char *const eighths[] = { "", "▏", "▎", "▍", "▌", "▋", "▊", "▉" };
	const int length = (int)ceil(8.0 * BAR_COLUMNS * ((double)count / most));

	fprintf(printer->out, "%14s%s%s", format_count(count).text, count || pads ? " " : "",
		printer->style.cyan);
	for (int i = 0; i < length / 8; i++)
		fputs("█", printer->out);
	fprintf(printer->out, "%s%s%*s", eighths[length % 8], printer->style.reset,
		pads ? BAR_COLUMNS - (length + 7) / 8 : 0, "");
}

void print_chart(const struct printer *printer, enum chart_axis axis,
		 const struct chart_column *columns, size_t count)
{
	static const char *const titles[] = {
		[AXIS_SIZE] = "size",
		[AXIS_LIFETIME] = "lifetime",
		[AXIS_WAIT] = "wait",
	};
	struct chart chart = { .axis = axis, .step = 1 };

	while (fill_chart(&chart, columns, count) > MAX_CHART_ROWS && axis == AXIS_SIZE)
		chart = (struct chart){ .axis = axis, .step = chart.step + 1 };
	if (!chart.most)
		return;
	fprintf(printer->out, "\n  %s%-18s", printer->style.dim, titles[axis]);
	for (size_t i = 0; i < count; i++)
		fprintf(printer->out, "%*s", i ? 15 + BAR_COLUMNS : 14, columns[i].title);
	fprintf(printer->out, "%s\n", printer->style.reset);
	for (unsigned row = 0; row < SIZE_ORDERS; row++) {
		if (!chart.counts[row][0] && !chart.counts[row][1])
			continue;
		fprintf(printer->out, "  %-18s", row_label(&chart, row).text);
		for (size_t i = 0; i < count; i++)
			print_bar(printer, chart.counts[row][i], chart.most, i + 1 < count);
		fputc('\n', printer->out);
	}
}
