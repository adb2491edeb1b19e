#include "report/diff/comparison.h"

#include "report/findings/findings.h"

/* Traces of a running process whose lengths differ by more than this count different work. */
#define SIMILAR_DURATION_RATIO 1.2

const char *const side_names[SIDE_COUNT] = { "old", "new" };

static bool regions_differ(const struct region_change *change)
{
	for (const struct field *field = region_summary_fields; field->name; field++)
		if (field_get(field, change->sides[SIDE_OLD]) !=
		    field_get(field, change->sides[SIDE_NEW]))
			return true;
	return false;
}

static GArray *match_regions(const struct summary *summaries)
{
	static const struct region_summary absent;
	GArray *changes = g_array_new(FALSE, FALSE, sizeof(struct region_change));

	for (enum side side = 0; side < SIDE_COUNT; side++) {
		FOR_EACH(const struct region_summary, region, summaries[side].regions) {
			const struct region_summary *other =
				summary_find_region(&summaries[!side], region->name);
			struct region_change change = { .name = region->name };

			change.sides[side] = region;
			change.sides[!side] = other ?: &absent;
			if ((side == SIDE_OLD || !other) && regions_differ(&change))
				g_array_append_val(changes, change);
		}
	}
	return changes;
}

struct comparison *comparison_new(const struct view *const *views, char *const *paths)
{
	struct comparison *comparison = g_new0(struct comparison, 1);

	for (enum side side = 0; side < SIDE_COUNT; side++) {
		comparison->paths[side] = paths[side];
		comparison->views[side] = views[side];
		comparison->summaries[side] = summary_of(views[side]);
	}
	if (views[SIDE_OLD]->profile->has_stacks && views[SIDE_NEW]->profile->has_stacks)
		comparison->sites = sites_match(views[SIDE_OLD], views[SIDE_NEW]);
	else
		comparison->sites = g_array_new(FALSE, FALSE, sizeof(struct site_change));
	comparison->regions = match_regions(comparison->summaries);
	for (enum grouping grouping = 0; grouping < GROUPING_COUNT; grouping++)
		comparison->groups[grouping] = groups_match(views, grouping);
	return comparison;
}

void comparison_free(struct comparison *comparison)
{
	if (!comparison)
		return;
	g_array_unref(comparison->sites);
	g_array_unref(comparison->regions);
	for (enum grouping grouping = 0; grouping < GROUPING_COUNT; grouping++)
		g_array_unref(comparison->groups[grouping]);
	for (enum side side = 0; side < SIDE_COUNT; side++)
		summary_clear(&comparison->summaries[side]);
	g_free(comparison);
}

const char *site_change_status(const struct site_change *change)
{
	if (!change->sums[SIDE_OLD].sites)
		return "new";
	return change->sums[SIDE_NEW].sites ? "changed" : "gone";
}

static void add_profile_caveats(GArray *caveats, const char *path, const struct profile *profile)
{
	if (!profile_is_complete(profile))
		findings_add(caveats, FINDING_WARNING, 0,
			     "%s is incomplete, so a change may be only what it missed.", path);
	if (profile_is_estimated(profile))
		findings_add(caveats, FINDING_WARNING, 0,
			     "%s is sampled, so small changes are chance.", path);
	if (!profile->has_stacks)
		findings_add(caveats, FINDING_WARNING, 0,
			     "%s has no stacks, so only totals and regions compare.", path);
	else if (profile->losses[LOSS_STACK_DROPPED] || profile->losses[LOSS_RECORD_DROPPED])
		findings_add(caveats, FINDING_WARNING, 0,
			     "%s lost some stacks, so its sites fall short of its totals.", path);
}

static bool has_hidden_sites(const struct view *view)
{
	FOR_EACH(const struct view_process, process, view->processes)
		if (process->hidden.sites)
			return true;
	return false;
}

static bool has_build(const struct profile *profile, const char *build_id)
{
	FOR_EACH(const struct module, module, profile->stacks.modules)
		if (build_id && !g_strcmp0(module->build_id, build_id))
			return true;
	return false;
}

/* The first that a site is in, or NULL. */
static const struct module *find_rebuilt_unnamed_module(const struct comparison *comparison)
{
	const struct profile *old = comparison->views[SIDE_OLD]->profile;
	const struct profile *new = comparison->views[SIDE_NEW]->profile;
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

	FOR_EACH(const struct site_change, site, comparison->sites) {
		const struct view_frame *frame =
			site->call.culprit ? site->call.culprit->frame : NULL;
		const struct module *module =
			frame && !frame->source->function ? frame->module : NULL;

		if (module && g_hash_table_add(seen, (void *)module) &&
		    !(has_build(old, module->build_id) && has_build(new, module->build_id)))
			return module;
	}
	return NULL;
}

static void add_time_caveats(GArray *caveats, const struct profile *old, const struct profile *new)
{
	const uint64_t shorter_ns = MIN(old->duration_ns, new->duration_ns);
	const uint64_t longer_ns = MAX(old->duration_ns, new->duration_ns);

	if (shorter_ns == longer_ns)
		return;
	if (old->start_unix_ns == new->start_unix_ns)
		findings_add(caveats, FINDING_FACT, 0, "These are one trace, at %s and at %s.",
			     format_duration(old->duration_ns).text,
			     format_duration(new->duration_ns).text);
	else if ((old->attached || new->attached) &&
		 longer_ns > SIMILAR_DURATION_RATIO * shorter_ns)
		findings_add(
			caveats, FINDING_WARNING, 0,
			"The old trace lasted %s and the new one %s, and counts grow with time.",
			format_duration(old->duration_ns).text,
			format_duration(new->duration_ns).text);
}

/* NULL if none grew. */
static const struct group_change *most_grown(const GArray *groups)
{
	FOR_EACH(const struct group_change, change, groups)
		if (group_change_bytes(change) > 0)
			return change;
	return NULL;
}

static void add_scan_growth(GArray *findings, const struct comparison *comparison)
{
	const struct group_change *holder = most_grown(comparison->groups[BY_HOLDER]);
	const struct group_change *kind = most_grown(comparison->groups[BY_KIND]);
	const uint64_t old_ns = comparison->views[SIDE_OLD]->profile->start_unix_ns;
	const uint64_t new_ns = comparison->views[SIDE_NEW]->profile->start_unix_ns;

	if (!holder || !kind) {
		findings_add(findings, FINDING_FACT, 0,
			     holder ? "No kind grew." : "No holder grew.");
		return;
	}
	findings_add(findings, FINDING_FACT, 0,
		     "%s grew most, by %s. The kind that grew most is %s, by %s.",
		     g_str_equal(holder->name, HOLDER_NAME_LOST) ? "What is lost" : holder->name,
		     format_size(group_change_bytes(holder)).text, kind->name,
		     format_size(group_change_bytes(kind)).text);
	if (new_ns < old_ns)
		findings_add(findings, FINDING_FACT, 0,
			     "The new scan was made before the old one.");
}

static void add_verdicts(GArray *findings, const struct comparison *comparison)
{
	const struct growth old = view_growth(comparison->views[SIDE_OLD]);
	const struct growth new = view_growth(comparison->views[SIDE_NEW]);

	if (old.trend != TREND_UNKNOWN || new.trend != TREND_UNKNOWN)
		findings_add(findings, new.trend == TREND_GROWING ? FINDING_WARNING : FINDING_FACT,
			     0, "Old: %s; new: %s.", growth_phrase(old).text,
			     growth_phrase(new).text);
}

GArray *comparison_findings(const struct comparison *comparison)
{
	const struct view *const *views = comparison->views;
	const struct module *unnamed = find_rebuilt_unnamed_module(comparison);
	const bool is_scan = views[SIDE_NEW]->profile->engine == ENGINE_SCAN;
	GArray *caveats = findings_new();

	if (is_scan)
		add_scan_growth(caveats, comparison);
	else
		add_verdicts(caveats, comparison);
	for (enum side side = 0; side < SIDE_COUNT; side++)
		add_profile_caveats(caveats, comparison->paths[side], views[side]->profile);
	if (!is_scan)
		add_time_caveats(caveats, views[SIDE_OLD]->profile, views[SIDE_NEW]->profile);
	if (unnamed)
		findings_add(caveats, FINDING_WARNING, 0,
			     "%s has no symbols and is not the same in both, so one site here may "
			     "stand for many. Give --symbols DIR.",
			     unnamed->path);
	if (has_hidden_sites(views[SIDE_OLD]) || has_hidden_sites(views[SIDE_NEW]))
		findings_add(caveats, FINDING_FACT, 0,
			     "The totals include sites that are filtered out.");
	return caveats;
}
