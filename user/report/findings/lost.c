#include "report/findings/parts.h"

#include "base/text.h"
#include "report/view/python_culprit.h"
#include "report/view/runtimes.h"

/* Less than this, lost before the trace began, is not what the reader came for. */
#define NOTABLE_OLD_BYTES MIB

/* The scan's name for a root, as a part of a sentence. The caller frees it. */
static char *holder_phrase(const char *holder)
{
	if (g_str_equal(holder, HOLDER_NAME_ANONYMOUS))
		return g_strdup("memory outside malloc's heap, such as a runtime's objects");
	if (strstr(holder, " on the stack"))
		return g_strconcat("a variable of ", holder, NULL);
	if (strchr(holder, ' '))
		return g_strconcat("the ", holder, NULL);
	return g_strconcat(strstr(holder, "+0x") ? "the variable at " : "", holder, NULL);
}

void findings_describe_fate(GString *text, const struct process *process,
			    const struct site_group *group)
{
	const uint64_t live = group->sum.of[METRIC_LIVE_BYTES];
	const uint64_t lost = group->sum.of[METRIC_LOST_BYTES];
	g_autofree char *holder = group->holder ? holder_phrase(group->holder) : NULL;
	g_autofree char *reason = findings_explain_unsure(process);

	if (lost == UNMEASURED || !live)
		return;
	/* Blocks from after the search began are neither lost nor held. */
	if (site_group_is_mostly_lost(group))
		g_string_append_printf(text, " %s blocks are lost: nothing points to them.",
				       holder ? "Most of its" : "Its");
	else if (lost)
		g_string_append_printf(
			text, " %s of that is lost%s%s.", format_share(lost, live).text,
			holder ? ", and other blocks are still held by " : "", holder ?: "");
	else if (group->sum.unsure_bytes > live / 2)
		g_string_append_printf(text, " Whether its blocks are lost cannot be told: %s.",
				       reason);
	else
		g_string_append_printf(text, " %s blocks are still held%s%s.",
				       group->sum.unsure_bytes ? "Most of its" : "Its",
				       !holder		       ? ""
				       : group->has_one_holder ? ", by "
							       : ", mostly by ",
				       holder ?: "");
}

static void add_remedy(GArray *findings, const struct site_group *group, bool is_lost)
{
	const struct view_frame *frame = group->story ? group->story->frame : NULL;
	/* What JIT code keeps is held through its runtime's variables, which no user changes. */
	const bool is_jit = frame && !frame->module && frame->python_origin == NOT_PYTHON;
	const bool has_named_holder = group->holder && !strpbrk(group->holder, " +") && !is_jit;
	g_autofree char *where = frame && frame->place
					 ? g_strdup_printf("%s (%s)", frame->name, frame->place)
					 : g_strdup(frame ? frame->name : NULL);

	if (!frame)
		findings_add_next(findings, "Trace again with --stacks all, to see the code.");
	else if (group->runtime)
		findings_add_next(findings, "%s", group->runtime->growth_advice);
	else if (!frame->source->function && frame->module)
		findings_add_next(findings,
				  "Get the debug file of %s, and give `report --symbols DIR` to "
				  "name this code.",
				  file_name(frame->module->path));
	else if (is_lost)
		findings_add_next(findings, "Add the missing free for what %s allocates.", where);
	else if (has_named_holder)
		findings_add_next(
			findings,
			"Remove old entries from %s, or limit their number; %s adds them.",
			group->holder, where);
	else
		findings_add_next(findings,
				  "Look for the list, table or cache that keeps what %s allocates.",
				  where);
}

void findings_add_remedy(GArray *findings, const struct site_group *group)
{
	add_remedy(findings, group, site_group_is_mostly_lost(group));
}

static uint64_t lost_bytes_of(const struct site *site)
{
	return figure_or_zero(site->lost_blocks) ? MAX(figure_or_zero(site->lost_bytes), 1) : 0;
}

static void add_lost_sites(GArray *findings, const struct view *view,
			   const struct view_process *shown)
{
	const uint64_t bytes = raw_or_zero(shown->shown.of[METRIC_LOST_BYTES]);
	const char *about = view->profile->sample_bytes ? "~" : "";
	AUTO(site_groups) *losers = site_groups_new(shown, lost_bytes_of);
	const struct site_group *largest = losers->groups->pdata[0];
	const bool is_all = losers->groups->len == 1;
	const bool was_described = site_group_first(largest)->figures->trend == TREND_GROWING;
	g_autofree char *name = site_group_name(largest);
	g_autoptr(GString) text = g_string_new(NULL);

	g_string_printf(text, "Lost: %s%s in %s%s that the program can no longer reach", about,
			format_size(bytes).text, about,
			count_of(shown->shown.lost_blocks, "block").text);
	g_string_append_printf(text, ", %s%s from %s.",
			       is_all ? "all" : format_share(largest->weight, bytes).text,
			       is_all ? "" : " of it", name);
	if (!was_described)
		site_group_describe_stack(text, losers, largest);
	findings_add(findings, FINDING_WARNING, site_group_first(largest)->number, "%s", text->str);
	findings_set_metric(findings, METRIC_LOST_BYTES);
	if (was_described || !findings_count(findings, ROLE_NEXT))
		add_remedy(findings, largest, true);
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
	if (process->origin == ORIGIN_ATTACH &&
	    (traced || figure_or_zero(scan->lost_bytes) < NOTABLE_OLD_BYTES))
		findings_set_role(findings, ROLE_DETAIL);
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

	if (shown->shown.unsure_blocks) {
		findings_add(findings, FINDING_FACT, 0,
			     "Whether %s in %s is lost cannot be told: %s.",
			     format_size(shown->shown.unsure_bytes).text,
			     count_of(shown->shown.unsure_blocks, "block").text, reason);
		findings_set_role(findings, ROLE_NOTE);
	} else if (is_measured(process->scan.lost_blocks) &&
		   !figure_or_zero(process->scan.lost_blocks) &&
		   !figure_or_zero(process->scan.unsure_blocks) &&
		   is_measured(process->totals.lost_blocks) && process->totals.live_blocks) {
		findings_add(findings, FINDING_FACT, 0,
			     "Nothing is lost: a pointer leads to every %sblock.",
			     process->origin == ORIGIN_EXEC ? "live " : "new ");
		/* A growing site has said so itself. */
		if (findings_warn(findings))
			findings_set_role(findings, ROLE_EXTRA);
	}
}
