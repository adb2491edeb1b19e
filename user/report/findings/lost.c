#include "report/findings/parts.h"

static void add_lost_sites(GArray *findings, const struct view *view,
			   const struct view_process *shown)
{
	const uint64_t bytes = raw_or_zero(shown->shown.of[METRIC_LOST_BYTES]);
	const char *about = view->profile->sample_bytes ? "~" : "";
	const struct view_site *largest = findings_largest_site(shown, METRIC_LOST_BYTES);
	g_autoptr(GString) text = g_string_new(NULL);

	g_string_printf(text, "Lost: %s%s in %s%s that the program can no longer reach", about,
			format_size(bytes).text, about,
			count_of(shown->shown.lost_blocks, "block").text);
	if (largest) {
		const uint64_t part = view_site_value(largest, METRIC_LOST_BYTES);
		g_autofree char *name = findings_name_site(largest);

		g_string_append_printf(text, ", %s%s from %s",
				       part == bytes ? "all" : format_share(part, bytes).text,
				       part == bytes ? "" : " of it", name);
	}
	findings_add(findings, FINDING_WARNING, largest ? largest->number : 0, "%s.", text->str);
}

/* The scan counts usable sizes, and blocks of any age. */
static void add_lost_elsewhere(GArray *findings, const struct view *view,
			       const struct process *process)
{
	const struct scan_summary *scan = &process->scan;
	const uint64_t blocks = figure_or_zero(scan->lost_blocks);
	const uint64_t traced = figure_or_zero(process->totals.lost_blocks);

	if (process->origin == ORIGIN_FORK || blocks <= traced ||
	    (view->profile->sample_bytes && traced))
		return;
	if (process->origin == ORIGIN_ATTACH)
		findings_add(findings, FINDING_WARNING, 0,
			     "Lost%s: %s in %s, counting those from before the attach. `heaptap "
			     "scan %d` shows what they are.",
			     traced ? " in all" : "", format_measured_size(scan->lost_bytes).text,
			     count_of(blocks, "block").text, process->pid);
	else if (!is_measured(process->totals.lost_blocks) || view->profile->sample_bytes)
		findings_add(findings, FINDING_WARNING, 0,
			     "Lost: %s in %s that the program can no longer reach. A trace with "
			     "every stack shows where they are from.",
			     format_measured_size(scan->lost_bytes).text,
			     count_of(blocks, "block").text);
}

void findings_add_lost(GArray *findings, const struct view *view, const struct view_process *shown)
{
	if (view_process_has_lost(shown))
		add_lost_sites(findings, view, shown);
	add_lost_elsewhere(findings, view, shown->process);
}

static const char *doubt_text(enum scan_doubt doubt)
{
	switch (doubt) {
	case SCAN_DOUBT_DISGUISED:
		return "a tagged or misaligned word may point to them";
	case SCAN_DOUBT_CACHED:
		return "they may be in a cache of the allocator";
	case SCAN_DOUBT_MOVING:
		return "threads kept moving pointers about";
	case SCAN_DOUBT_REGISTERS:
		return "a thread's registers could not be read, which needs root and Linux 5.15";
	case SCAN_DOUBT_UNREAD:
		return "some memory is swapped out or damaged";
	default:
		return "the process hides its pointers";
	}
}

char *findings_explain_unsure(const struct process *process)
{
	return process->scan.runtime
		       ? g_strconcat(process->scan.runtime, " hides its pointers", NULL)
		       : g_strdup(doubt_text(process->scan.doubt));
}

void findings_add_unsure(GArray *findings, const struct view_process *shown)
{
	const struct process *process = shown->process;
	g_autofree char *reason = findings_explain_unsure(process);

	if (shown->shown.unsure_blocks)
		findings_add(findings, FINDING_FACT, 0,
			     "Whether %s in %s is lost cannot be told: %s.",
			     format_size(shown->shown.unsure_bytes).text,
			     count_of(shown->shown.unsure_blocks, "block").text, reason);
	else if (is_measured(process->scan.lost_blocks) &&
		 !figure_or_zero(process->scan.lost_blocks) &&
		 !figure_or_zero(process->scan.unsure_blocks) &&
		 is_measured(process->totals.lost_blocks) && process->totals.live_blocks)
		findings_add(findings, FINDING_FACT, 0,
			     "Nothing is lost: a pointer leads to every %sblock.",
			     process->origin == ORIGIN_EXEC ? "live " : "new ");
}
