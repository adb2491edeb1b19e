#include "report/html/sites.h"

#include "base/log.h"
#include "profile/schema.h"
#include "report/view/phrases.h"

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

/* The page shows three digits of a time at most, and the last ones do not compress. */
static uint64_t first_digits(uint64_t ns)
{
	uint64_t unit = 1;

	while (ns / unit >= 10000)
		unit *= 10;
	return ns == UNMEASURED ? ns : ns - ns % unit;
}

/* Each as its difference from the one before, which repeats among processes that are alike. */
static void write_numbers(struct json_writer *json, const GArray *sites)
{
	int64_t previous = 0;

	json_begin_array(json, "number_step");
	FOR_EACH(const struct view_site, site, sites) {
		json_signed(json, NULL, site->number - previous);
		previous = site->number;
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
			json_seconds(json, NULL, first_digits(field_get(field, site->figures)));
		else if (field->type == FIELD_SIGNED)
			json_signed(json, NULL, field_get(field, site->figures));
		else
			json_figure(json, NULL, field_get(field, site->figures));
	}
	json_end_array(json);
}

/* Only for growing sites, as a holder's name would take more room than all else of a site. */
static void write_fates(struct json_writer *json, const GArray *sites)
{
	json_begin_array(json, "fate");
	FOR_EACH(const struct view_site, site, sites) {
		g_autofree char *fate = site->figures->trend == TREND_GROWING
						? site_fate_phrase(site->figures)
						: NULL;

		if (fate)
			json_text(json, NULL, fate);
		else
			json_figure(json, NULL, 0);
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
void html_write_sites(struct page *page, const struct view *view, GArray *sites)
{
	static const char *const details[] = {
		"stack_complete", "lost_blocks",	 "live_blocks",
		"pinned_bytes",	  "oldest_live_seconds", "growth_bytes_per_minute",
		"sizes",	  "lifetimes_ns",
	};
	const size_t columns = METRIC_COUNT + G_N_ELEMENTS(details);
	struct json_writer *json = &page->json;

	json_begin_object(json, "sites");
	write_numbers(json, sites);
	for (size_t i = 0; i < columns; i++) {
		if (view->options.shows_progress)
			log_progress("writing the sites",
				     page->sites_written + sites->len * i / columns,
				     view_site_count(view));
		write_column(json,
			     i < METRIC_COUNT ? metric_specs[i].name : details[i - METRIC_COUNT],
			     sites);
	}
	page->sites_written += sites->len;
	write_fates(json, sites);
	page_call_columns(page, sites, offsetof(struct view_site, call));
	if (profile_is_estimated(view->profile))
		write_margins(json, sites);
	json_end_object(json);
}
