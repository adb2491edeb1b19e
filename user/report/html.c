#include "report/html.h"

#include "base/log.h"
#include "profile/schema.h"
#include "report/formats.h"
#include "report/memory_text.h"
#include "report/page.h"

/* Each bin's lower bound, then its count. */
static void write_bins(struct json_writer *json, const struct histogram *histogram)
{
	json_begin_array(json, NULL);
	for (uint32_t i = 0; i < histogram->length; i++) {
		json_figure(json, NULL, bin_floor(histogram->bins[i].bin));
		json_figure(json, NULL, histogram->bins[i].count);
	}
	json_end_array(json);
}

static void write_column(struct json_writer *json, const char *name, const GArray *sites)
{
	const struct field *field = field_find(site_fields, name);

	json_begin_array(json, name);
	FOR_EACH(const struct view_site, site, sites) {
		view_prefetch(sites, site);
		if (field->type == FIELD_HISTOGRAM)
			write_bins(json, field_in(field, site->figures));
		else if (field->type == FIELD_TIME)
			json_seconds(json, NULL, field_get(field, site->figures));
		else if (field->type == FIELD_SIGNED)
			json_signed(json, NULL, field_get(field, site->figures));
		else
			json_figure(json, NULL, field_get(field, site->figures));
	}
	json_end_array(json);
}

static void write_margins(struct json_writer *json, const GArray *sites)
{
	json_begin_object(json, "margin_percent");
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
		json_begin_array(json, metric_specs[metric].name);
		FOR_EACH(const struct view_site, site, sites)
			json_figure(json, NULL,
				    site->figures->stack
					    ? metric_margin_percent(metric, site->figures)
					    : UNMEASURED);
		json_end_array(json);
	}
	json_end_object(json);
}

/* As a column for each figure, which is a fraction of the size of an object for each site. */
static void write_sites(struct page *page, const struct view *view, GArray *sites)
{
	static const char *const details[] = {
		"stack_complete",	   "live_blocks", "pinned_bytes", "oldest_live_seconds",
		"growth_bytes_per_minute", "sizes",	  "lifetimes_ns",
	};
	const size_t columns = METRIC_COUNT + G_N_ELEMENTS(details);
	struct json_writer *json = &page->json;

	json_begin_object(json, "sites");
	json_begin_array(json, "number");
	FOR_EACH(const struct view_site, site, sites)
		json_figure(json, NULL, site->number);
	json_end_array(json);
	for (size_t i = 0; i < columns; i++) {
		if (view->options.shows_progress)
			log_progress("writing the sites", i, columns);
		write_column(json,
			     i < METRIC_COUNT ? metric_specs[i].name : details[i - METRIC_COUNT],
			     sites);
	}
	page_call_columns(page, sites, offsetof(struct view_site, call));
	if (view->profile->sample_bytes)
		write_margins(json, sites);
	json_end_object(json);
}

/* Opens an object that has the stack, unless the filters hide it. */
static bool begin_call(struct page *page, const struct view *view, stack_id stack)
{
	struct view_call call;

	if (!view_resolve(view, stack, &call))
		return false;
	json_begin_object(&page->json, NULL);
	page_stack(page, "stack", call.stack);
	page_stack(page, "culprit", call.culprit);
	return true;
}

static void write_other_sites(struct page *page, const struct view *view,
			      const struct process *process)
{
	struct json_writer *json = &page->json;

	json_begin_array(json, "map_sites");
	FOR_EACH(const struct map_site, site, process->map_sites) {
		if (!begin_call(page, view, site->stack))
			continue;
		json_figure(json, "calls", site->calls);
		json_figure(json, "mapped_bytes", site->mapped_bytes);
		json_figure(json, "live_bytes", site->live_bytes);
		json_end_object(json);
	}
	json_end_array(json);
	json_begin_array(json, "wait_sites");
	FOR_EACH(const struct wait_site, site, process->lock_waits.sites) {
		if (!begin_call(page, view, site->stack))
			continue;
		json_figure(json, "tid", site->tid);
		json_figure(json, "waits", site->waits);
		json_seconds(json, "wait_seconds", site->wait_ns);
		json_end_object(json);
	}
	json_end_array(json);
}

static void write_process(struct page *page, const struct view *view,
			  const struct view_process *process)
{
	g_autofree char *headline = process_headline(process->process);
	GArray *findings = findings_about_process(view, process);

	memory_findings_add(findings, process->process);
	json_begin_object(&page->json, NULL);
	page_text(page, "headline", headline);
	page_findings(page, findings);
	json_process_figures(&page->json, process->process);
	write_sites(page, view, process->sites);
	write_other_sites(page, view, process->process);
	json_end_object(&page->json);
}

/* Someone with a leak has come for what is live. */
static enum metric opening_metric(const struct view *view, const GPtrArray *processes)
{
	const struct view_process *first = processes->len ? processes->pdata[0] : NULL;
	const bool grows =
		first && first->sites->len &&
		g_array_index(first->sites, struct view_site, 0).figures->trend == TREND_GROWING;

	return grows && view->options.metric == METRIC_NOT_CHOSEN ? METRIC_LIVE_BYTES
								  : view->metric;
}

void html_write(const struct view *view, FILE *out)
{
	g_autoptr(GPtrArray) processes = view_rank_processes(view);
	GArray *findings = findings_about_trace(view);
	struct page page;

	findings_add_tree(findings, view);
	page_begin(&page, opening_metric(view, processes), out);
	json_flag(&page.json, "attached", view->profile->attached);
	json_flag(&page.json, "has_stacks", view->profile->has_stacks);
	json_flag(&page.json, "totals_estimated", view->profile->totals_estimated);
	page_findings(&page, findings);
	json_begin_array(&page.json, "processes");
	for (guint i = 0; i < processes->len; i++)
		write_process(&page, view, processes->pdata[i]);
	json_end_array(&page.json);
	page_end(&page);
}
