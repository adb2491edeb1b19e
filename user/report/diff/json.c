#include "report/diff/comparison.h"

#include "profile/names.h"
#include "report/export/json_frames.h"

#define JSON_VERSION 1
/* Down to one line for each site and region. */
#define INDENT_DEPTH 2
#define MAX_FIGURES 16

/* Figures that both sides have. */
struct pairs {
	size_t count;
	const char *names[MAX_FIGURES];
	uint64_t values[SIDE_COUNT][MAX_FIGURES];
};

static void add_pair(struct pairs *pairs, const char *name, uint64_t old, uint64_t new)
{
	g_assert(pairs->count < MAX_FIGURES);
	pairs->names[pairs->count] = name;
	pairs->values[SIDE_OLD][pairs->count] = old;
	pairs->values[SIDE_NEW][pairs->count++] = new;
}

static struct pairs pair_fields(const struct field *fields, const void *old, const void *new)
{
	struct pairs pairs = { 0 };

	for (; fields->name; fields++)
		add_pair(&pairs, fields->name, field_get(fields, old), field_get(fields, new));
	return pairs;
}

static int64_t change_of(const struct pairs *pairs, size_t i)
{
	return figure_change(pairs->values[SIDE_OLD][i], pairs->values[SIDE_NEW][i]);
}

static void write_pairs(struct json_writer *json, const struct pairs *pairs)
{
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		json_begin_object(json, side_names[side]);
		for (size_t i = 0; i < pairs->count; i++)
			json_figure(json, pairs->names[i], pairs->values[side][i]);
		json_end_object(json);
	}
	json_begin_object(json, "change");
	for (size_t i = 0; i < pairs->count; i++)
		json_signed(json, pairs->names[i], change_of(pairs, i));
	json_end_object(json);
}

static void write_groups(struct json_writer *json, const char *key, const GArray *groups)
{
	json_begin_array(json, key);
	FOR_EACH(const struct group_change, group, groups) {
		const struct pairs pairs = pair_fields(BLOCK_GROUP_FIGURES, &group->sides[SIDE_OLD],
						       &group->sides[SIDE_NEW]);

		json_begin_object(json, NULL);
		json_text(json, "name", group->name);
		write_pairs(json, &pairs);
		json_end_object(json);
	}
	json_end_array(json);
}

static void write_growth(struct json_writer *json, const struct comparison *comparison)
{
	json_begin_object(json, "growth");
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		const struct growth growth = view_growth(comparison->views[side]);

		json_begin_object(json, side_names[side]);
		json_text(json, "trend", trend_name(growth.trend));
		json_figure(json, "bytes_per_minute",
			    growth.trend == TREND_UNKNOWN
				    ? UNMEASURED
				    : figure_or_zero(growth.bytes_per_minute));
		json_end_object(json);
	}
	json_end_object(json);
}

void comparison_json_figures(struct json_writer *json, const struct comparison *comparison)
{
	const struct summary *old = &comparison->summaries[SIDE_OLD];
	const struct summary *new = &comparison->summaries[SIDE_NEW];
	struct pairs pairs = pair_fields(totals_fields, &old->totals, &new->totals);

	add_pair(&pairs, "peak_rss_bytes", old->peak_rss_bytes, new->peak_rss_bytes);
	json_begin_object(json, "totals");
	write_pairs(json, &pairs);
	json_end_object(json);

	write_groups(json, "holders", comparison->groups[BY_HOLDER]);
	write_groups(json, "kinds", comparison->groups[BY_KIND]);

	json_begin_array(json, "regions");
	FOR_EACH(const struct region_change, region, comparison->regions) {
		pairs = pair_fields(region_summary_fields, region->sides[SIDE_OLD],
				    region->sides[SIDE_NEW]);
		json_begin_object(json, NULL);
		json_text(json, "name", region->name);
		write_pairs(json, &pairs);
		json_end_object(json);
	}
	json_end_array(json);
}

static void write_site(struct json_writer *json, struct json_frames *frames,
		       const struct site_change *site)
{
	const struct site_sum *old = &site->sums[SIDE_OLD];
	const struct site_sum *new = &site->sums[SIDE_NEW];
	struct pairs pairs = { 0 };

	for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
		add_pair(&pairs, metric_specs[metric].name, old->of[metric], new->of[metric]);
	add_pair(&pairs, "live_blocks", old->live_blocks, new->live_blocks);
	add_pair(&pairs, "lost_blocks", old->lost_blocks, new->lost_blocks);
	json_begin_object(json, NULL);
	json_text(json, "status", site_change_status(site));
	write_pairs(json, &pairs);
	json_call(json, frames, &site->call);
	json_end_object(json);
}

static bool has_changed_in(const struct site_change *site, enum metric metric)
{
	const int64_t change = site_change_in(site, metric);

	return change && change != UNMEASURED_SIGNED;
}

/* Sites that changed in the chosen metric come first, largest change first. */
static GPtrArray *changed_sites(const GArray *sites, enum metric chosen)
{
	GPtrArray *changed = site_changes_rank(sites, chosen);

	FOR_EACH(struct site_change, site, sites) {
		bool differs = false;

		for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
			differs |= has_changed_in(site, metric);
		if (differs && !has_changed_in(site, chosen))
			g_ptr_array_add(changed, site);
	}
	return changed;
}

void diff_json_write(const struct comparison *comparison, FILE *out)
{
	const struct view *view = comparison->views[SIDE_NEW];
	const struct profile *old = comparison->views[SIDE_OLD]->profile;
	g_autoptr(GPtrArray) sites = changed_sites(comparison->sites, view->metric);
	AUTO(json_frames) *old_frames = json_frames_new(comparison->views[SIDE_OLD]);
	AUTO(json_frames) *new_frames = json_frames_new(view);
	struct json_writer json = { .out = out, .indent_depth = INDENT_DEPTH };

	json_begin_object(&json, NULL);
	json_figure(&json, "version", JSON_VERSION);
	json_flag(&json, "complete",
		  profile_is_complete(old) && profile_is_complete(view->profile));
	json_flag(&json, "estimated",
		  profile_is_estimated(old) || profile_is_estimated(view->profile));
	comparison_json_figures(&json, comparison);
	write_growth(&json, comparison);
	json_begin_array(&json, "sites");
	for (guint i = 0; i < MIN(sites->len, view->options.top ?: G_MAXUINT); i++) {
		const struct site_change *site = sites->pdata[i];

		write_site(&json, site->call_side == SIDE_OLD ? old_frames : new_frames, site);
	}
	json_end_array(&json);
	json_end_object(&json);
}
