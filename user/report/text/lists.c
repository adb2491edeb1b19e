#include "report/text/sections.h"

#include "base/clock.h"

#define NUMBER_COLUMNS 8
/* Where the listed sites explain less than this, the same figures are also summed by function. */
#define WELL_EXPLAINED 0.6
#define MIN_FUNCTION_SHARE 0.05

/* One section's list of sites. */
struct listing {
	const struct printer *printer;
	const struct view_process *process;
	enum metric metric;
	uint64_t whole;
};

static int print_number(const struct printer *printer, const struct view_site *site)
{
	char number[16];

	snprintf(number, sizeof(number), "#%u", site->number);
	fprintf(printer->out, "  %s%-*s%s", printer->style.dim, NUMBER_COLUMNS - 2, number,
		printer->style.reset);
	return NUMBER_COLUMNS;
}

static void print_amount(const struct listing *listing, uint64_t value)
{
	fprintf(listing->printer->out, "%*s %4s  ", AMOUNT_COLUMNS,
		site_amount(listing->printer, listing->metric, value).text,
		format_share(value, listing->whole).text);
}

static void print_figures(const struct listing *listing, const struct view_site *site)
{
	const struct printer *printer = listing->printer;

	print_number(printer, site);
	print_amount(listing, figure_or(metric_value(listing->metric, site->figures), UNMEASURED));
	print_margin(printer, site->figures, listing->metric);
	if (listing->metric == METRIC_LIVE_BYTES)
		print_live_facts(printer, listing->process->process, site->figures);
	else if (listing->metric == METRIC_LOST_BYTES)
		fprintf(printer->out, "%s of its %s",
			format_count(figure_or_zero(site->figures->lost_blocks)).text,
			count_of(site->figures->allocations, "block").text);
	else
		print_block_facts(printer, site->figures);
	fputc('\n', printer->out);
}

static GArray *calls_of(const GPtrArray *sites)
{
	GArray *calls = g_array_new(FALSE, FALSE, sizeof(struct view_call));

	for (guint i = 0; i < sites->len; i++)
		g_array_append_val(calls, ((const struct view_site *)sites->pdata[i])->call);
	return calls;
}

struct function_sum {
	const char *name;
	uint64_t value;
	uint64_t sites;
};

DEFINE_LARGEST_FIRST(largest_sum_first, struct function_sum, value)

static GArray *sum_by_function(const GArray *sites, enum metric metric)
{
	g_autoptr(GHashTable) positions = g_hash_table_new(NULL, NULL); /* from 1 */
	GArray *sums = g_array_new(FALSE, TRUE, sizeof(struct function_sum));

	FOR_EACH(const struct view_site, site, sites) {
		view_prefetch(sites, site);
		if (!view_site_value(site, metric))
			continue;

		const struct view_stack *named =
			view_first_named(site->call.culprit) ?: site->call.culprit;
		const char *name = named ? named->frame->name : "(no stack)";
		guint position = GPOINTER_TO_UINT(g_hash_table_lookup(positions, name));

		if (!position) {
			position = g_array_set_size(sums, sums->len + 1)->len;
			g_hash_table_insert(positions, (void *)name, GUINT_TO_POINTER(position));
		}

		struct function_sum *sum = &g_array_index(sums, struct function_sum, position - 1);

		*sum = (struct function_sum){ name, sum->value + view_site_value(site, metric),
					      sum->sites + 1 };
	}
	g_array_sort(sums, largest_sum_first);
	return sums;
}

/* An interpreter or compiler reaches a few functions by thousands of stacks. */
static void print_by_function(const struct listing *listing)
{
	const struct printer *printer = listing->printer;
	g_autoptr(GArray) sums = sum_by_function(listing->process->sites, listing->metric);
	const struct function_sum *largest = (const void *)sums->data;

	if (!sums->len || largest->sites == 1 ||
	    largest->value < MIN_FUNCTION_SHARE * listing->whole)
		return;
	fprintf(printer->out, "  %sby function%s\n", printer->style.dim, printer->style.reset);
	for (guint i = 0; i < MIN(sums->len, printer->rows); i++) {
		const struct function_sum *sum = &g_array_index(sums, struct function_sum, i);

		fprintf(printer->out, "%*s", NUMBER_COLUMNS, "");
		print_amount(listing, sum->value);
		fprintf(printer->out, "%s, at %s\n", sum->name, count_of(sum->sites, "site").text);
	}
}

/* Growing sites may take the first half of the rows, however small they still are. */
static guint count_leading(const struct listing *listing)
{
	const struct view_site *sites = (const void *)listing->process->sites->data;
	const guint most = MIN(listing->process->sites->len, (listing->printer->rows + 1) / 2);
	guint count = 0;

	if (listing->metric != METRIC_LIVE_BYTES ||
	    listing->printer->view->options.metric != METRIC_NOT_CHOSEN)
		return 0;
	while (count < most && sites[count].figures->trend == TREND_GROWING &&
	       raw_or_zero(sites[count].figures->live_bytes))
		count++;
	return count;
}

static int largest_first(const void *a, const void *b, void *metric)
{
	const uint64_t left = view_site_value(*(void *const *)a, GPOINTER_TO_INT(metric));
	const uint64_t right = view_site_value(*(void *const *)b, GPOINTER_TO_INT(metric));

	return figure_compare(right, left);
}

/* Returns what a further site must exceed to get a row. */
static uint64_t keep_largest(GPtrArray *sites, guint rows, enum metric metric)
{
	g_ptr_array_sort_with_data(sites, largest_first, GINT_TO_POINTER(metric));
	g_ptr_array_set_size(sites, MIN(sites->len, rows));
	return sites->len ? view_site_value(sites->pdata[sites->len - 1], metric) : 0;
}

/* The sites that get a row. *count is how many have any to show. */
static GPtrArray *pick_sites(const struct listing *listing, guint *count)
{
	const GArray *all = listing->process->sites;
	struct view_site *sites = (void *)all->data;
	const guint leading = count_leading(listing);
	const guint rows = listing->printer->rows - leading;
	GPtrArray *picked = g_ptr_array_new();
	uint64_t to_beat = 0;

	*count = leading;
	for (guint i = leading; i < all->len; i++) {
		const uint64_t value = view_site_value(&sites[i], listing->metric);

		view_prefetch(all, &sites[i]);
		*count += value > 0;
		if (value > to_beat)
			g_ptr_array_add(picked, &sites[i]);
		if (picked->len > 2 * rows)
			to_beat = keep_largest(picked, rows, listing->metric);
	}
	keep_largest(picked, rows, listing->metric);
	for (guint i = 0; i < leading; i++)
		g_ptr_array_insert(picked, i, &sites[i]);
	return picked;
}

static void list_sites(const struct printer *printer, const struct view_process *process,
		       enum metric metric, uint64_t whole)
{
	const struct listing listing = { printer, process, metric, whole };
	const uint64_t shown = process->shown.of[metric];
	guint unlisted;
	g_autoptr(GPtrArray) sites = pick_sites(&listing, &unlisted);
	g_autoptr(GArray) calls = calls_of(sites);
	uint64_t rest = shown;

	if (!printer->view->profile->has_stacks)
		return;
	for (guint i = 0; i < sites->len; i++, unlisted--) {
		print_figures(&listing, sites->pdata[i]);
		print_call(printer, calls, i, fprintf(printer->out, "%*s", NUMBER_COLUMNS, ""));
		rest -= view_site_value(sites->pdata[i], metric);
	}
	if (!unlisted)
		return;
	fprintf(printer->out, "%*s", NUMBER_COLUMNS, "");
	print_amount(&listing, rest);
	fprintf(printer->out, "%s\n", count_of(unlisted, "other site").text);
	if (rest > (1 - WELL_EXPLAINED) * shown)
		print_by_function(&listing);
}

static const char *total_mark(const struct printer *printer)
{
	return printer->view->profile->totals_estimated ? "~" : "";
}

void print_lost(const struct printer *printer, const struct view_process *process)
{
	const uint64_t bytes = process->shown.of[METRIC_LOST_BYTES];

	if (!view_process_has_lost(process))
		return;
	print_heading(printer, "LOST", "%s in %s",
		      site_amount(printer, METRIC_LOST_BYTES, bytes).text,
		      count_of(process->shown.lost_blocks, "block").text);
	list_sites(printer, process, METRIC_LOST_BYTES, bytes);
}

void print_live(const struct printer *printer, const struct view_process *process)
{
	const struct totals *totals = &process->process->totals;
	g_autofree char *title = g_strconcat("LIVE ", end_title(process->process), NULL);

	print_heading(printer, title, "%s%s in %s%s%s", total_mark(printer),
		      format_size(totals->live_bytes).text, total_mark(printer),
		      count_of(totals->live_blocks, "block").text,
		      process->process->origin == ORIGIN_ATTACH ? " allocated since the attach"
								: "");
	list_sites(printer, process, METRIC_LIVE_BYTES, totals->live_bytes);
}

void print_peak(const struct printer *printer, const struct view_process *process)
{
	const struct totals *totals = &process->process->totals;

	if (!printer->view->profile->has_stacks || !totals->peak_bytes)
		return;
	print_heading(printer, "AT THE PEAK", "%s%s", total_mark(printer),
		      metric_format(METRIC_BYTES_AT_PEAK, totals->peak_bytes).text);
	if (process->shown.of[METRIC_BYTES_AT_PEAK] == UNMEASURED)
		fputs("  Who held it is unknown, since records were lost.\n", printer->out);
	else
		list_sites(printer, process, METRIC_BYTES_AT_PEAK, totals->peak_bytes);
}

void print_churn(const struct printer *printer, const struct view_process *shown)
{
	const struct process *process = shown->process;
	const struct totals *totals = &process->totals;
	const uint64_t duration_ns = process_duration_ns(process);
	g_autoptr(GString) volume = g_string_new(format_size(totals->allocated_bytes).text);

	if (duration_ns >= NS_PER_S)
		g_string_append_printf(
			volume, ", %s/s",
			format_count(totals->allocations / ((double)duration_ns / NS_PER_S)).text);
	print_heading(printer, "CHURN", "%s%s (%s), %s%s, %s failed", total_mark(printer),
		      count_of(totals->allocations, "allocation").text, volume->str,
		      total_mark(printer), count_of(totals->frees, "free").text,
		      format_count(totals->failed).text);
	list_sites(printer, shown, METRIC_ALLOCATIONS, totals->allocations);
}

void print_sizes(const struct printer *printer, const struct view_process *shown)
{
	const struct chart_column sizes[] = {
		{ "allocated", &shown->process->allocation_sizes },
		{ "freed", &shown->process->free_sizes },
	};

	print_chart(printer, AXIS_SIZE, sizes, G_N_ELEMENTS(sizes));
}

void print_ranking(const struct printer *printer, const struct view_process *process,
		   enum metric metric)
{
	const uint64_t whole = raw_add(process->shown.of[metric], process->hidden.of[metric]);
	g_autofree char *title = g_ascii_strup(metric_specs[metric].title, -1);

	print_heading(printer, title, "%s", site_amount(printer, metric, whole).text);
	if (whole != UNMEASURED)
		list_sites(printer, process, metric, whole);
}

static int most_pinning_first(const void *a, const void *b)
{
	const struct view_site *left = *(void *const *)a, *right = *(void *const *)b;

	return figure_compare(figure_or_zero(right->figures->pinned_bytes),
			      figure_or_zero(left->figures->pinned_bytes));
}

void print_pinning(const struct printer *printer, const struct view_process *process)
{
	const uint64_t notable = MAX(MIB, figure_or_zero(process->process->memory.rss_bytes) / 100);
	g_autoptr(GPtrArray) sites = g_ptr_array_new();

	FOR_EACH(struct view_site, site, process->sites)
		if (site->call.stack && figure_or_zero(site->figures->pinned_bytes) >= notable)
			g_ptr_array_add(sites, site);
	g_ptr_array_sort(sites, most_pinning_first);
	if (sites->len)
		print_heading(printer, "PINNING",
			      "free memory that one site's live blocks keep resident");
	g_ptr_array_set_size(sites, MIN(sites->len, printer->rows));

	g_autoptr(GArray) calls = calls_of(sites);

	for (guint i = 0; i < sites->len; i++) {
		const struct view_site *site = sites->pdata[i];
		int column = print_number(printer, site);

		column += fprintf(
			printer->out, "%*s by %s live  ", AMOUNT_COLUMNS,
			format_measured_size(site->figures->pinned_bytes).text,
			site_amount(printer, METRIC_LIVE_BYTES, site->figures->live_bytes).text);
		print_call(printer, calls, i, column);
	}
}
