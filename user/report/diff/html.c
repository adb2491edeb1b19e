#include "report/diff/comparison.h"

#include "report/html/page.h"

static void write_side(struct json_writer *json, const GArray *sites, enum side side)
{
	json_begin_object(json, side_names[side]);
	json_begin_array(json, "sites");
	FOR_EACH(const struct site_change, site, sites)
		json_figure(json, NULL, site->sums[side].sites);
	json_end_array(json);
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
		json_begin_array(json, metric_specs[metric].name);
		FOR_EACH(const struct site_change, site, sites)
			json_figure(json, NULL, site->sums[side].of[metric]);
		json_end_array(json);
	}
	json_end_object(json);
}

static void write_sites(struct page *page, GArray *sites)
{
	struct json_writer *json = &page->json;

	json_begin_object(json, "sites");
	page_call_columns(page, sites, offsetof(struct site_change, call));
	for (enum side side = 0; side < SIDE_COUNT; side++)
		write_side(json, sites, side);
	json_end_object(json);
}

void diff_html_write(const struct comparison *comparison, FILE *out)
{
	g_autofree char *title = g_strdup_printf("From %s to %s", comparison->paths[SIDE_OLD],
						 comparison->paths[SIDE_NEW]);
	struct page page;

	page_begin(&page, comparison->views[SIDE_NEW]->profile, comparison->views[SIDE_NEW]->metric,
		   out);
	page_text(&page, "title", title);
	page_findings(&page, comparison_findings(comparison));
	comparison_json_figures(&page.json, comparison);
	write_sites(&page, comparison->sites);
	page_end(&page);
}
