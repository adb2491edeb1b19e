#include "report/check/blame.h"

#include "report/diff/site_match.h"

static void add_blame(GArray *blames, uint64_t amount, struct view_call call)
{
	const struct blame blame = { amount, call };

	if (raw_or_zero(amount))
		g_array_append_val(blames, blame);
}

static uint64_t site_share(const struct budget *budget, const struct site_sum *sum)
{
	const struct budget_figure *figure = budget->figure;

	if (budget->region)
		return sum->of[figure->is_bytes ? METRIC_ALLOCATED_BYTES : METRIC_ALLOCATIONS];
	if (figure->metric == METRIC_LIVE_BYTES && !figure->is_bytes)
		return sum->live_blocks;
	if (figure->metric == METRIC_LOST_BYTES && !figure->is_bytes)
		return sum->lost_blocks;
	return sum->of[figure->metric];
}

const struct view_process *blame_process(const struct budget *budget, const struct view *view)
{
	const bool is_heap = g_str_equal(budget->figure->name, "peak_bytes");
	const struct view_process *largest =
		&g_array_index(view->processes, struct view_process, 0);
	uint64_t most = 0;

	FOR_EACH(const struct view_process, shown, view->processes) {
		const struct process *process = shown->process;
		const uint64_t peak = is_heap ? process->totals.peak_bytes
					      : figure_or_zero(process->memory.peak_rss_bytes);

		largest = peak > most ? shown : largest;
		most = MAX(most, peak);
	}
	return largest;
}

static void blame_largest(GArray *blames, const struct budget *budget, struct blamer *blamer)
{
	if (budget_is_on_peak(budget)) {
		const struct view_process *process = blame_process(budget, blamer->view);

		FOR_EACH(const struct view_site, site, process->sites)
			add_blame(blames, figure_or_zero(site->figures->bytes_at_peak), site->call);
		return;
	}

	blamer->merged = blamer->merged ?: sites_merge(blamer->view);
	FOR_EACH(const struct site_change, site, blamer->merged)
		add_blame(blames, site_share(budget, &site->sums[SIDE_NEW]), site->call);
}

static void blame_growth(GArray *blames, const struct budget *budget, struct blamer *blamer)
{
	blamer->changes = blamer->changes ?: sites_match(blamer->baseline, blamer->view);
	FOR_EACH(const struct site_change, change, blamer->changes) {
		const int64_t growth = figure_change(site_share(budget, &change->sums[SIDE_OLD]),
						     site_share(budget, &change->sums[SIDE_NEW]));

		add_blame(blames, MAX(growth, 0), change->call);
	}
}

/* A view with one process, whose sites are what each stack allocated within a region. */
struct region_view {
	struct view view;
	GArray *sites;	    /* struct view_site */
	GPtrArray *figures; /* struct site * */
};

static void region_view_add(struct region_view *region, const struct region_site *site)
{
	const struct site figures = { .allocations = site->allocations,
				      .allocated_bytes = site->allocated_bytes };
	struct view_site added = { 0 };

	if (!view_resolve(&region->view, site->stack, &added.call))
		return;
	added.figures = g_memdup2(&figures, sizeof(figures));
	g_ptr_array_add(region->figures, (void *)added.figures);
	g_array_append_val(region->sites, added);
}

static struct region_view *region_view_new(const struct view *view, const char *name)
{
	struct region_view *region = g_new(struct region_view, 1);

	*region = (struct region_view){ *view, g_array_new(FALSE, FALSE, sizeof(struct view_site)),
					g_ptr_array_new_with_free_func(g_free) };
	region->view.processes = g_array_new(FALSE, FALSE, sizeof(struct view_process));
	g_array_append_val(region->view.processes, (struct view_process){ .sites = region->sites });
	FOR_EACH(const struct view_process, shown, view->processes) {
		const struct region *regions = (const void *)shown->process->regions->data;

		FOR_EACH(const struct region_site, site, shown->process->region_sites)
			if (g_str_equal(regions[site->region].name, name))
				region_view_add(region, site);
	}
	return region;
}

static void region_view_free(struct region_view *region)
{
	if (!region)
		return;
	g_array_unref(region->view.processes);
	g_array_unref(region->sites);
	g_ptr_array_unref(region->figures);
	g_free(region);
}
DEFINE_AUTO(region_view, region_view_free)

DEFINE_LARGEST_FIRST(most_to_blame_first, struct blame, amount)

static GArray *find_blames(struct blamer *blamer, const struct budget *budget, bool *is_growth)
{
	GArray *blames = g_array_new(FALSE, FALSE, sizeof(struct blame));

	if (blamer->baseline && blamer->baseline->profile->has_stacks)
		blame_growth(blames, budget, blamer);
	*is_growth = blames->len;
	if (!*is_growth)
		blame_largest(blames, budget, blamer);
	g_array_sort(blames, most_to_blame_first);
	return blames;
}

GArray *blame_sites(struct blamer *blamer, const struct budget *budget, bool *is_growth)
{
	if (!budget->region)
		return find_blames(blamer, budget, is_growth);

	AUTO(region_view) *region = region_view_new(blamer->view, budget->region);
	AUTO(region_view) *old_region =
		blamer->baseline ? region_view_new(blamer->baseline, budget->region) : NULL;
	struct blamer within = { .view = &region->view,
				 .baseline = old_region ? &old_region->view : NULL };
	GArray *blames = find_blames(&within, budget, is_growth);

	blamer_clear(&within);
	return blames;
}

void blamer_clear(struct blamer *blamer)
{
	g_clear_pointer(&blamer->changes, g_array_unref);
	g_clear_pointer(&blamer->merged, g_array_unref);
}
