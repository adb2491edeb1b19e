#include "report/text/sections.h"

#define MIN_UNMAPPED_BYTES MIB

/* Sorts elements by the uint64_t at an offset, largest first. */
static int largest_first(const void *a, const void *b, void *offset)
{
	const uint64_t left = G_STRUCT_MEMBER(uint64_t, a, GPOINTER_TO_SIZE(offset));
	const uint64_t right = G_STRUCT_MEMBER(uint64_t, b, GPOINTER_TO_SIZE(offset));

	return figure_compare(right, left);
}

/* A shallow copy. */
static GArray *sorted_by(GArray *array, size_t offset)
{
	GArray *copy = g_array_new(FALSE, FALSE, g_array_get_element_size(array));

	g_array_append_vals(copy, array->data, array->len);
	g_array_sort_with_data(copy, largest_first, GSIZE_TO_POINTER(offset));
	return copy;
}

static char *thread_label(const struct process *process, uint32_t tid)
{
	FOR_EACH(const struct thread_totals, thread, process->threads) {
		if (tid && thread->tid == tid) {
			g_autofree char *label =
				g_strdup_printf("%.*s (%u)", THREAD_NAME_BYTES, thread->name, tid);

			return text_printable(label);
		}
	}
	return tid ? g_strdup_printf("thread %u", tid) : g_strdup("threads too many to list");
}

static void print_thread(const struct printer *printer, const struct process *process,
			 const struct thread_totals *thread, const char *label)
{
	fprintf(printer->out, "  %17s %4s %10s %14s %10s  %s\n",
		format_count(thread->allocations).text,
		format_share(thread->allocations, process->totals.allocations).text,
		format_size(thread->allocated_bytes).text, format_count(thread->frees).text,
		format_size(thread->freed_bytes).text, label);
}

void print_threads(const struct printer *printer, const struct view_process *shown)
{
	const struct process *process = shown->process;
	g_autoptr(GArray) threads =
		sorted_by(process->threads, offsetof(struct thread_totals, allocations));
	struct thread_totals rest = { 0 };
	guint rows = 0;

	if (threads->len < 2)
		return;
	print_heading(printer, "THREADS", "%10s %15s %14s %10s", "allocations", "bytes", "frees",
		      "bytes");
	FOR_EACH(const struct thread_totals, thread, threads) {
		if (thread->tid && rows < 2 * printer->rows) {
			g_autofree char *label = thread_label(process, thread->tid);

			print_thread(printer, process, thread, label);
			rows++;
			continue;
		}
		rest.allocations += thread->allocations;
		rest.allocated_bytes += thread->allocated_bytes;
		rest.frees += thread->frees;
		rest.freed_bytes += thread->freed_bytes;
	}
	if (rows < threads->len)
		print_thread(printer, process, &rest,
			     count_of_threads(process, rows, "other thread").text);
}

static void print_spread(const struct printer *printer, const struct region *region,
			 const char *title, const struct spread *spread, bool is_bytes)
{
	struct short_text (*const format)(uint64_t) = is_bytes ? format_size : format_count;
	const double average = (double)spread->sum / MAX(region->passes, 1);
	struct short_text shown = format(MIN(average + 0.5, 0x1p63));

	if (spread->sum == UNMEASURED)
		return;
	if (!is_bytes && average < 100)
		snprintf(shown.text, sizeof(shown.text), "%.3g", average);
	/* A sample stands for the calls of many passes, so only their average can be estimated. */
	if (printer->view->profile->totals_estimated)
		fprintf(printer->out, "    %-16s%*s~%s\n", title, 11 - (int)strlen(shown.text), "",
			shown.text);
	else
		fprintf(printer->out, "    %-16s%12s%12s%12s\n", title, shown.text,
			format(spread->min).text, format(spread->max).text);
}

void print_regions(const struct printer *printer, const struct view_process *shown)
{
	const struct process *process = shown->process;
	g_autoptr(GArray) regions =
		sorted_by(process->regions, offsetof(struct region, allocated_bytes.sum));
	const guint rows = MIN(regions->len, 2 * printer->rows);

	if (regions->len)
		print_heading(printer, "REGIONS", "%-11s%12s%12s%12s", "per pass", "average",
			      "minimum", "maximum");
	for (guint i = 0; i < rows; i++) {
		const struct region *region = &g_array_index(regions, struct region, i);
		g_autofree char *name = text_printable(region->name);

		fprintf(printer->out, "  %s%s%s, %s\n", printer->style.bold, name,
			printer->style.reset, count_of(region->passes, "pass").text);
		print_spread(printer, region, "allocations", &region->allocations, false);
		print_spread(printer, region, "bytes allocated", &region->allocated_bytes, true);
		print_spread(printer, region, "frees", &region->frees, false);
		print_spread(printer, region, "bytes freed", &region->freed_bytes, true);
		print_spread(printer, region, "peak", &region->peak_bytes, true);
	}
	if (rows < regions->len)
		fprintf(printer->out, "  and %s\n",
			count_of(regions->len - rows, "other region").text);
}

/* Leaves the sites that get a row, and returns their calls. *unlisted counts the others. */
static GArray *keep_listed(const struct printer *printer, GArray *sites, guint *unlisted)
{
	const size_t size = g_array_get_element_size(sites);
	GArray *calls = g_array_new(FALSE, FALSE, sizeof(struct view_call));
	struct view_call call;
	guint shown = 0;

	_Static_assert(!offsetof(struct map_site, stack) && !offsetof(struct wait_site, stack),
		       "a site starts with its stack");
	for (size_t i = 0; i < sites->len; i++) {
		const void *site = sites->data + i * size;

		if (view_resolve(printer->view, *(const stack_id *)site, &call) &&
		    shown++ < printer->rows) {
			memmove(sites->data + calls->len * size, site, size);
			g_array_append_val(calls, call);
		}
	}
	g_array_set_size(sites, calls->len);
	*unlisted = shown - calls->len;
	return calls;
}

void print_mappings(const struct printer *printer, const struct view_process *shown)
{
	const struct process *process = shown->process;
	g_autoptr(GArray) by_volume =
		sorted_by(process->map_sites, offsetof(struct map_site, mapped_bytes));
	g_autoptr(GArray) sites = sorted_by(by_volume, offsetof(struct map_site, live_bytes));
	struct map_site all = { 0 };
	guint unlisted;

	FOR_EACH(const struct map_site, site, sites) {
		all.calls += site->calls;
		all.mapped_bytes += site->mapped_bytes;
		all.live_bytes += site->live_bytes;
	}
	if (!all.live_bytes && all.mapped_bytes < MIN_UNMAPPED_BYTES)
		return;
	print_heading(printer, "MAPPED DIRECTLY",
		      "%s still mapped, of %s in %s past malloc (mmap, mremap, brk)",
		      format_size(all.live_bytes).text, format_size(all.mapped_bytes).text,
		      count_of(all.calls, "call").text);

	g_autoptr(GArray) calls = keep_listed(printer, sites, &unlisted);

	for (guint row = 0; row < sites->len; row++) {
		const struct map_site *site = &g_array_index(sites, struct map_site, row);

		print_call(printer, calls, row,
			   fprintf(printer->out, "%19s of %-8s  ",
				   format_size(site->live_bytes).text,
				   format_size(site->mapped_bytes).text));
	}
	if (unlisted)
		fprintf(printer->out, "%8sand %s\n", "", count_of(unlisted, "other site").text);
}

void print_lock_waits(const struct printer *printer, const struct view_process *shown)
{
	const struct process *process = shown->process;
	const struct lock_waits *waits = &process->lock_waits;
	g_autoptr(GArray) sites = sorted_by(waits->sites, offsetof(struct wait_site, wait_ns));
	guint unlisted;
	g_autoptr(GArray) calls = keep_listed(printer, sites, &unlisted);

	if (!figure_or_zero(waits->waits))
		return;
	print_heading(printer, "LOCK WAITS", "%s inside the allocator, %s in all",
		      count_of(figure_or_zero(waits->waits), "wait").text,
		      format_duration(waits->wait_ns).text);
	for (guint row = 0; row < sites->len; row++) {
		const struct wait_site *site = &g_array_index(sites, struct wait_site, row);
		g_autofree char *thread = thread_label(process, site->tid);

		print_call(printer, calls, row,
			   fprintf(printer->out,
				   "%19s %4s  %s by %s: ", format_duration(site->wait_ns).text,
				   format_share(site->wait_ns, waits->wait_ns).text,
				   count_of(site->waits, "wait").text, thread));
	}
	print_chart(printer, AXIS_WAIT, &(struct chart_column){ "waits", &waits->lengths }, 1);
}
