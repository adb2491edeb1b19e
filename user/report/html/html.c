#include "report/html/html.h"

#include "profile/schema.h"
#include "report/export/formats.h"
#include "report/html/sites.h"

/* About how much JSON a group of processes has, unless one process alone has more. */
#define GROUP_BYTES (2 * MIB)
#define PROCESS_BYTES 4000
#define SAMPLE_BYTES 400
#define SITE_BYTES 70

/* Processes that the script reads together. Packed, what they have in common takes little room. */
struct group {
	const struct view_process *const *processes;
	guint count;
};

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
	const bool is_scan = view->profile->engine == ENGINE_SCAN;
	g_autofree char *headline = (is_scan ? scan_headline : process_headline)(process->process);
	GArray *findings =
		is_scan ? findings_about_scan(process) : findings_about_process(view, process);

	json_begin_object(&page->json, NULL);
	page_text(page, "headline", headline);
	page_findings(page, findings);
	json_process_figures(&page->json, process->process);
	json_figure(&page->json, "site_count", process->sites->len);
	write_other_sites(page, view, process->process);
	json_end_object(&page->json);
}

static void write_figures(struct page *page, const struct view *view, struct group group,
			  const char *key)
{
	g_autoptr(GArray) sites = g_array_new(FALSE, FALSE, sizeof(struct view_site));

	json_begin_object(&page->json, key);
	json_begin_array(&page->json, "processes");
	for (guint i = 0; i < group.count; i++) {
		const struct view_process *process = group.processes[i];

		write_process(page, view, process);
		g_array_append_vals(sites, process->sites->data, process->sites->len);
	}
	json_end_array(&page->json);
	html_write_sites(page, view, sites);
	json_end_object(&page->json);
}

/* What the list of processes shows, which must be known without unpacking a group. */
static void write_choice(struct page *page, const struct view_process *shown)
{
	const struct process process = process_as_written(shown->process);
	g_autofree char *crash = process_crashed(&process) ? process_ending(&process) : NULL;
	g_autofree char *command = process_short_command(&process);
	struct json_writer *json = &page->json;

	json_begin_object(json, NULL);
	page_text(page, "name", process.name);
	json_signed(json, "pid", process.pid);
	json_text(json, "command", command);
	page_text(page, "crash", crash);
	json_flag(json, "is_traced", !process.untraced_reason);
	json_flag(json, "ran_another", process.ending == ENDING_EXEC);
	json_flag(json, "grows", view_process_grows(shown));
	json_figure(json, "allocations", process.totals.allocations);
	json_figure(json, "peak_bytes", process.totals.peak_bytes);
	json_figure(json, "live_bytes", process.totals.live_bytes);
	json_figure(json, "lost_bytes", figure_or(process.totals.lost_bytes, UNMEASURED));
	json_figure(json, "rss_bytes", figure_or(process.memory.rss_bytes, UNMEASURED));
	json_figure(json, "peak_rss_bytes", figure_or(process.memory.peak_rss_bytes, UNMEASURED));
	json_figure(json, "heap_in_use_bytes",
		    figure_or(process.memory.ledger.heap_in_use, UNMEASURED));
	json_end_object(json);
}

static void write_choices(struct page *page, struct group group)
{
	json_begin_array(&page->json, "choices");
	for (guint i = 0; i < group.count; i++)
		write_choice(page, group.processes[i]);
	json_end_array(&page->json);
}

static struct group group_from(const GPtrArray *ranked, guint first)
{
	struct group group = { (const struct view_process *const *)ranked->pdata + first, 0 };

	for (size_t bytes = 0; first + group.count < ranked->len; group.count++) {
		const struct view_process *next = group.processes[group.count];

		bytes += PROCESS_BYTES + (size_t)SAMPLE_BYTES * next->process->timeline->len +
			 (size_t)SITE_BYTES * next->sites->len;
		if (group.count && bytes > GROUP_BYTES)
			break;
	}
	return group;
}

/* The first is shown at once, and so is not packed. */
static void write_groups(struct page *page, const struct view *view, const GPtrArray *ranked)
{
	struct group group;

	json_begin_array(&page->json, "groups");
	for (guint first = 0; first < ranked->len; first += group.count) {
		group = group_from(ranked, first);
		json_begin_object(&page->json, NULL);
		write_choices(page, group);
		if (first) {
			page_begin_packed(page);
			write_figures(page, view, group, NULL);
			page_end_packed(page, "packed");
		} else {
			write_figures(page, view, group, "figures");
		}
		json_end_object(&page->json);
	}
	json_end_array(&page->json);
}

/* Someone with a leak has come for what is live, or for what is lost if that is much. */
static enum metric opening_metric(const struct view *view, const GPtrArray *processes)
{
	if (!processes->len || view->options.metric != METRIC_NOT_CHOSEN ||
	    view->profile->engine == ENGINE_SCAN)
		return view->metric;

	const struct view_process *first = processes->pdata[0];

	if (view_process_grows(first))
		return METRIC_LIVE_BYTES;
	return raw_or_zero(first->shown.of[METRIC_LOST_BYTES]) >
			       first->process->totals.peak_bytes / 10
		       ? METRIC_LOST_BYTES
		       : view->metric;
}

void html_write(const struct view *view, FILE *out)
{
	g_autoptr(GPtrArray) processes = view_rank_processes(view);
	GArray *findings = findings_about_trace(view, true);
	struct page page;

	findings_add_tree(findings, view);
	page_begin(&page, view->profile, opening_metric(view, processes), out);
	json_flag(&page.json, "attached", view->profile->attached);
	json_flag(&page.json, "has_stacks", view->profile->has_stacks);
	json_flag(&page.json, "totals_estimated", view->profile->totals_estimated);
	page_findings(&page, findings);
	write_groups(&page, view, processes);
	page_end(&page);
}
