#include "report/view/view.h"

#include "base/log.h"

#define MAX_PROCESSES_HINTED 8

void site_sum_add(struct site_sum *sum, const struct site *site)
{
	sum->sites++;
	sum->live_blocks = raw_add(sum->live_blocks, site->live_blocks);
	sum->lost_blocks = raw_add(sum->lost_blocks, figure_or(site->lost_blocks, UNMEASURED));
	sum->unsure_blocks += figure_or_zero(site->unsure_blocks);
	sum->unsure_bytes += figure_or_zero(site->unsure_bytes);
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
		sum->of[metric] =
			raw_add(sum->of[metric], figure_or(metric_value(metric, site), UNMEASURED));
}

/* What a site or process is weighed against. */
struct scale {
	double bytes;
	double allocations;
};

static struct scale scale_of(const struct profile *profile)
{
	struct scale scale = { 1, 1 };

	for (guint i = 0; i < profile->processes->len; i++) {
		const struct process *process = profile->processes->pdata[i];

		scale.bytes += process->totals.peak_bytes;
		scale.allocations += process->totals.allocations;
	}
	return scale;
}

/* Eight bytes, which GLib sorts without calling memcpy. */
struct weighed {
	float weight;
	uint32_t index;
};

static void weigh_next(GArray *order, double weight)
{
	const struct weighed entry = { weight, order->len };

	g_array_append_val(order, entry);
}

static int heaviest_first(const void *a, const void *b)
{
	const struct weighed *left = a;
	const struct weighed *right = b;

	if (left->weight != right->weight)
		return left->weight < right->weight ? 1 : -1;
	return left->index < right->index ? -1 : 1;
}

/* Growth comes first, then lost blocks; then the larger of a site's shares of the memory and of the
 * calls. */
static double site_weight(const struct site *site, struct scale scale)
{
	const uint64_t bytes =
		MAX(raw_or_zero(site->live_bytes), figure_or_zero(site->bytes_at_peak));

	if (site->trend == TREND_GROWING)
		return 2 + (double)MAX(site->growth_bytes_per_minute, 0);
	if (figure_or_zero(site->lost_blocks) && site->allocations != UNMEASURED)
		return 1 + (double)figure_or_zero(site->lost_bytes) / scale.bytes / 2;
	return MAX(bytes / scale.bytes, raw_or_zero(site->allocations) / scale.allocations);
}

/* A site's rank by weight. */
struct site_rank {
	uint32_t number;   /* among all sites, from 1 */
	uint32_t position; /* among those of its process */
};

/* For each site, in the order of the processes and their sites. */
static struct site_rank *rank_sites(const struct profile *profile)
{
	const struct scale scale = scale_of(profile);
	g_autoptr(GArray) order = g_array_new(FALSE, FALSE, sizeof(struct weighed));
	g_autoptr(GArray) owners = g_array_new(FALSE, FALSE, sizeof(guint));
	g_autofree uint32_t *ranked_so_far = g_new0(uint32_t, profile->processes->len);

	for (guint i = 0; i < profile->processes->len; i++) {
		const struct process *process = profile->processes->pdata[i];

		FOR_EACH(const struct site, site, process->sites) {
			weigh_next(order, site_weight(site, scale));
			g_array_append_val(owners, i);
		}
	}
	g_array_sort(order, heaviest_first);

	struct site_rank *ranks = g_new0(struct site_rank, order->len + 1);

	for (uint32_t i = 0; i < order->len; i++) {
		const uint32_t index = g_array_index(order, struct weighed, i).index;

		ranks[index] =
			(struct site_rank){ i + 1,
					    ranked_so_far[g_array_index(owners, guint, index)]++ };
	}
	return ranks;
}

static bool process_matches(const struct process *process, const char *wanted)
{
	g_autofree char *program = g_strndup(process->command, strcspn(process->command, " "));
	g_autofree char *base_name = g_path_get_basename(program);
	guint64 pid;

	if (g_ascii_string_to_unsigned(wanted, 10, 0, INT32_MAX, &pid, NULL) &&
	    pid == (guint64)process->pid)
		return true;
	return g_pattern_match_simple(wanted, process->name) || g_str_equal(wanted, base_name) ||
	       g_str_equal(wanted, program) || g_pattern_match_simple(wanted, process->command);
}

static bool is_wanted(const struct process *process, const GPtrArray *wanted)
{
	for (guint i = 0; wanted && i < wanted->len; i++)
		if (process_matches(process, wanted->pdata[i]))
			return true;
	return !wanted;
}

static struct error *check_process_exists(const struct profile *profile, const char *wanted)
{
	g_autoptr(GString) known = g_string_new(NULL);

	for (guint i = 0; i < profile->processes->len; i++) {
		const struct process *process = profile->processes->pdata[i];

		if (process_matches(process, wanted))
			return NULL;
		if (i < MAX_PROCESSES_HINTED)
			g_string_append_printf(known, "%s%s (%d)", i ? ", " : "", process->name,
					       process->pid);
	}
	return error_hint(error_usage("the profile has no process '%s'", wanted), "it has %s%s",
			  known->len ? known->str : "none",
			  profile->processes->len > MAX_PROCESSES_HINTED ? " and more" : "");
}

static void close_gaps(GArray *sites)
{
	guint kept = 0;

	FOR_EACH(const struct view_site, site, sites)
		if (site->figures)
			g_array_index(sites, struct view_site, kept++) = *site;
	g_array_set_size(sites, kept);
}

static void add_process(struct view *view, const struct process *process,
			const struct site_rank *ranks)
{
	struct view_process added = {
		.process = process,
		.sites = g_array_new(FALSE, TRUE, sizeof(struct view_site)),
	};

	g_array_set_size(added.sites, process->sites->len);
	FOR_EACH(const struct site, figures, process->sites) {
		const struct site_rank rank = *ranks++;
		struct view_site site = { .figures = figures, .number = rank.number };
		const enum call_verdict verdict = call_tree_resolve(view->tree, figures->stack,
								    figures->function, &site.call);
		const bool is_shown = verdict == CALL_SHOWN &&
				      (!view->options.site || view->options.site == site.number);

		site_sum_add(is_shown ? &added.shown : &added.hidden, figures);
		if (verdict == CALL_SUPPRESSED)
			site_sum_add(&added.suppressed, figures);
		if (is_shown)
			g_array_index(added.sites, struct view_site, rank.position) = site;
	}
	if (added.hidden.sites)
		close_gaps(added.sites);
	if (view->options.site && !added.sites->len)
		g_array_unref(added.sites);
	else
		g_array_append_val(view->processes, added);
}

static struct error *add_processes(struct view *view)
{
	const struct profile *profile = view->profile;
	const GPtrArray *wanted = view->options.processes;
	g_autofree struct site_rank *ranks = rank_sites(profile);
	size_t site_count = 0;

	for (guint i = 0; wanted && i < wanted->len; i++)
		TRY(check_process_exists(profile, wanted->pdata[i]));
	for (guint i = 0; i < profile->processes->len; i++) {
		const struct process *process = profile->processes->pdata[i];

		if (is_wanted(process, wanted))
			add_process(view, process, ranks + site_count);
		site_count += process->sites->len;
	}
	if (view->options.site > site_count)
		return error_usage("there is no site %s: the profile has %s",
				   format_count(view->options.site).text,
				   format_count(site_count).text);
	if (view->options.site && !view->processes->len)
		return error_usage("the other options hide site %s",
				   format_count(view->options.site).text);
	return NULL;
}

struct error *view_new(const struct profile *profile, const struct view_options *options,
		       struct view **out)
{
	static const struct view_options defaults = VIEW_OPTIONS_DEFAULT;
	AUTO(view) *view = g_new0(struct view, 1);
	AUTO(filters) *filters = NULL;
	const bool is_scan = profile->engine == ENGINE_SCAN;
	const enum metric usual = is_scan ? METRIC_LIVE_BYTES : METRIC_ALLOCATED_BYTES;

	options = options ?: &defaults;
	view->profile = profile;
	view->options = *options;
	view->metric = options->metric == METRIC_NOT_CHOSEN ? usual : options->metric;
	view->processes = g_array_new(FALSE, FALSE, sizeof(struct view_process));
	view->frames = g_array_new(FALSE, FALSE, sizeof(struct view_frame));
	if (is_scan && view->metric != METRIC_LIVE_BYTES && view->metric != METRIC_LOST_BYTES)
		return error_hint(
			error_usage("a scan does not measure %s", metric_specs[view->metric].name),
			"choose live_bytes or lost_bytes");
	TRY(filters_new(options->focus, options->skip_frames, options->suppressions, &filters));
	view->tree = call_tree_new(&profile->stacks, is_scan, filters, view->frames);
	TRY(add_processes(view));
	*out = g_steal_pointer(&view);
	return NULL;
}

void view_free(struct view *view)
{
	if (!view)
		return;
	FOR_EACH(struct view_process, process, view->processes)
		g_array_unref(process->sites);
	g_array_unref(view->processes);
	g_array_unref(view->frames);
	call_tree_free(view->tree);
	profile_free(view->owned_profile);
	g_free(view);
}

bool view_resolve(const struct view *view, stack_id stack, struct view_call *out)
{
	return call_tree_resolve(view->tree, stack, FUNCTION_UNKNOWN, out) == CALL_SHOWN &&
	       !view->options.site;
}

DEFINE_SMALLEST_FIRST(by_number, struct view_site, number)

static int by_metric(const void *a, const void *b, void *metric_pointer)
{
	const enum metric metric = *(const enum metric *)metric_pointer;

	return figure_compare(view_site_value(b, metric), view_site_value(a, metric));
}

void view_keep_top(struct view *view)
{
	FOR_EACH(struct view_process, process, view->processes) {
		if (!view->options.top || process->sites->len <= view->options.top)
			continue;
		g_array_sort_with_data(process->sites, by_metric, &view->metric);
		process->shown = (struct site_sum){ 0 };
		for (guint i = 0; i < process->sites->len; i++)
			site_sum_add(i < view->options.top ? &process->shown : &process->hidden,
				     g_array_index(process->sites, struct view_site, i).figures);
		g_array_sort(g_array_set_size(process->sites, view->options.top), by_number);
	}
}

void view_progress(const struct view *view, const struct view_process *process,
		   const struct view_site *site)
{
	if (view->options.shows_progress)
		log_progress("writing the sites",
			     site - (const struct view_site *)process->sites->data,
			     process->sites->len);
}

uint64_t view_site_count(const struct view *view)
{
	uint64_t count = 0;

	FOR_EACH(const struct view_process, process, view->processes)
		count += process->sites->len;
	return count;
}

static uint64_t site_growth_per_minute(const struct site *site)
{
	return site->trend == TREND_GROWING ? MAX(site->growth_bytes_per_minute, 1) : 0;
}

uint64_t view_hidden_growth_per_minute(const struct view_process *process)
{
	uint64_t bytes = 0;

	if (!process->hidden.sites)
		return 0;
	FOR_EACH(const struct site, site, process->process->sites)
		bytes += site_growth_per_minute(site);
	FOR_EACH(const struct view_site, site, process->sites)
		bytes -= site_growth_per_minute(site->figures);
	return bytes;
}

bool view_process_has_lost(const struct view_process *process)
{
	return raw_or_zero(process->shown.lost_blocks);
}

uint64_t view_growth_per_minute(const struct view_process *process)
{
	const uint64_t bytes = figure_or_zero(process->process->growth.bytes_per_minute);

	return bytes - MIN(bytes, view_hidden_growth_per_minute(process));
}

bool view_process_grows(const struct view_process *process)
{
	return view_growth_per_minute(process);
}

struct growth view_growth(const struct view *view)
{
	const struct process *root = view_root(view);
	struct growth sum = { .trend = TREND_LEVEL, .bytes_per_minute = figure_of(0) };
	unsigned count = 0;

	FOR_EACH(const struct view_process, shown, view->processes) {
		const struct growth *growth = &shown->process->growth;

		/* The steps of a build all grow, and then end. */
		if (shown->process->ending != ENDING_RUNNING && shown->process != root &&
		    view->processes->len > 1)
			continue;
		count++;
		figure_raise(&sum.bytes_per_minute,
			     figure_or_zero(sum.bytes_per_minute) +
				     figure_or_zero(growth->bytes_per_minute));
		if (sum.trend != TREND_GROWING && growth->trend != TREND_LEVEL)
			sum.trend = growth->trend;
	}
	return count ? sum : (struct growth){ 0 };
}

uint64_t process_footprint(const struct process *process)
{
	return process->totals.peak_bytes / 2 + figure_or_zero(process->memory.peak_rss_bytes) / 2;
}

const struct process *view_root(const struct view *view)
{
	const struct process *root = NULL;

	for (guint i = 0; i < view->profile->processes->len; i++) {
		const struct process *process = view->profile->processes->pdata[i];

		if (!root || (process->pid == root->pid && root->ending == ENDING_EXEC))
			root = process;
	}
	return root;
}

/* Each term adds up to 1, and lost blocks 2. A process killed for lack of memory outranks all
 * others. */
static double process_weight(const struct view_process *shown, struct scale largest,
			     const struct process *root)
{
	const struct process *process = shown->process;
	/* A daemon matters more than the command that started it and then left. */
	const bool runs_on =
		process->ending == ENDING_RUNNING || process->end_ns / 2 > root->end_ns;

	if (process->untraced_reason || (shown->hidden.sites && !shown->shown.sites))
		return -1;
	if (process->ending == ENDING_OUT_OF_MEMORY)
		return 6 + process_footprint(process) / largest.bytes;
	return process_footprint(process) / largest.bytes +
	       process->totals.allocations / largest.allocations / 2 + runs_on +
	       (view_process_grows(shown) ||
		figure_or_zero(process->footprint_growth.copied_bytes)) +
	       2 * view_process_has_lost(shown);
}

GPtrArray *view_rank_processes(const struct view *view)
{
	g_autoptr(GArray) order = g_array_new(FALSE, FALSE, sizeof(struct weighed));
	GPtrArray *ranked = g_ptr_array_new();
	const struct process *root = view_root(view);
	struct scale largest = { 1, 1 };

	FOR_EACH(const struct view_process, shown, view->processes) {
		largest.bytes = MAX(largest.bytes, process_footprint(shown->process));
		largest.allocations = MAX(largest.allocations, shown->process->totals.allocations);
	}
	FOR_EACH(const struct view_process, shown, view->processes)
		weigh_next(order, process_weight(shown, largest, root));
	g_array_sort(order, heaviest_first);
	FOR_EACH(const struct weighed, entry, order)
		g_ptr_array_add(ranked,
				&g_array_index(view->processes, struct view_process, entry->index));
	return ranked;
}
