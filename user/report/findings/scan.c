#include "base/text.h"
#include "profile/names.h"
#include "report/findings/findings.h"
#include "report/view/path_tree.h"

/* A holder with less than this is named only if it is the largest. */
#define NOTABLE_PERCENT 20

char *scan_headline(const struct process *process)
{
	g_autofree char *name = text_printable(process->name);

	return g_strdup_printf("%s (pid %d, %s): %s in %s", name, process->pid,
			       allocator_name(process->allocator),
			       format_measured_size(process->scan.bytes).text,
			       count_of(figure_or_zero(process->scan.blocks), "block").text);
}

static const char *scan_doubt_text(enum scan_doubt doubt)
{
	switch (doubt) {
	case SCAN_DOUBT_DISGUISED:
		return "A tagged or misaligned word may point to them, and a scan cannot tell such "
		       "a pointer from other data";
	case SCAN_DOUBT_CACHED:
		return "They may be free, in a cache of the allocator. Scan again, or with --stop";
	case SCAN_DOUBT_MOVING:
		return "The process kept moving pointers about. Scan with --stop, or at a quieter "
		       "moment";
	case SCAN_DOUBT_REGISTERS:
		return "A thread's registers may point to them, and could not be read. Scan with "
		       "--stop, or as root on Linux 5.15 or later";
	case SCAN_DOUBT_UNREAD:
		return "Memory that may point to them is swapped out, or is missing from the core "
		       "file. Scan a whole core file: gcore reads swap too, and "
		       "/proc/PID/coredump_filter says what a core holds";
	case SCAN_DOUBT_RUNTIME:
		return "Its runtime hides pointers, so lost blocks cannot be told from live ones. "
		       "Compare two scans with `heaptap diff` to see whether they grow";
	default:
		return "The profile does not say why";
	}
}

/* The last step that leads on to more than half of a root's bytes; or else the largest first step.
 */
static const struct path_node *main_step(const struct path_node *root)
{
	const struct path_node *step = root;

	while (step->children->len) {
		const struct path_node *next = step->children->pdata[0];

		if (step != root && (next->bytes <= root->bytes / 2 || !next->children->len))
			break;
		step = next;
	}
	return step;
}

static uint32_t site_number(const struct path_node *node)
{
	return node->site ? node->site->number : 0;
}

static void add_holders(GArray *findings, const struct view_process *shown)
{
	const uint64_t whole = figure_or_zero(shown->process->scan.bytes);
	AUTO(path_node) *held = path_tree_new(shown, PATHS_HELD);

	for (guint i = 0; i < held->children->len; i++) {
		const struct path_node *root = held->children->pdata[i];
		const struct path_node *step = main_step(root);
		g_autofree char *holder = path_node_label(root);
		g_autofree char *through = path_node_label(step);

		if (i && root->bytes < whole / 100 * NOTABLE_PERCENT)
			break;
		findings_add(findings, FINDING_FACT, site_number(step),
			     "%s (%s) is held by %s, through %s.",
			     format_share(root->bytes, whole).text, format_size(root->bytes).text,
			     holder, through);
	}
}

static void add_lost(GArray *findings, const struct view_process *shown)
{
	const struct scan_summary *scan = &shown->process->scan;
	AUTO(path_node) *lost = path_tree_new(shown, PATHS_LOST);

	if (!lost->children->len) {
		if (!figure_or_zero(scan->lost_blocks) && !figure_or_zero(scan->unsure_blocks))
			findings_add(findings, FINDING_FACT, 0,
				     "Nothing is lost: a pointer leads to every block%s.",
				     figure_or_zero(scan->unparsed_bytes) ? " that was read" : "");
		return;
	}

	const struct path_node *largest = lost->children->pdata[0];
	g_autofree char *label = path_node_label(largest);
	const bool is_all = largest->bytes == lost->bytes;

	findings_add(findings, FINDING_WARNING, site_number(largest),
		     "Lost: %s in %s that the program can no longer reach, %s%sunder %s.",
		     format_size(lost->bytes).text, count_of(lost->blocks, "block").text,
		     is_all ? "" : format_share(largest->bytes, lost->bytes).text,
		     is_all ? "" : " of it ", label);
	findings_set_metric(findings, METRIC_LOST_BYTES);
}

static void add_gaps(GArray *findings, const struct view_process *shown)
{
	const struct scan_summary *scan = &shown->process->scan;

	if (figure_or_zero(scan->unsure_blocks))
		findings_add(findings, FINDING_ADVICE, 0,
			     "Unsure: %s in %s that no pointer was found to%s%s. %s.",
			     format_measured_size(scan->unsure_bytes).text,
			     count_of(figure_or_zero(scan->unsure_blocks), "block").text,
			     scan->runtime ? ", in a process with " : "", scan->runtime ?: "",
			     scan_doubt_text(scan->doubt));
	if (figure_or_zero(scan->unparsed_bytes))
		findings_add(
			findings, FINDING_WARNING, 0,
			"INCOMPLETE: %s of the heap is damaged, missing or changed too fast, and "
			"its blocks are in none of these figures. For a running process, try "
			"--stop.",
			format_measured_size(scan->unparsed_bytes).text);
	if (shown->hidden.sites)
		findings_add(
			findings, FINDING_FACT, 0, "The filters hide %s in %s.",
			metric_format(METRIC_LIVE_BYTES, shown->hidden.of[METRIC_LIVE_BYTES]).text,
			count_of(shown->hidden.live_blocks, "block").text);
}

GArray *findings_about_scan(const struct view_process *shown)
{
	const struct scan_summary *scan = &shown->process->scan;
	const bool is_mostly_held =
		figure_or_zero(scan->lost_bytes) + figure_or_zero(scan->unsure_bytes) <=
		figure_or_zero(scan->bytes) / 2;
	GArray *findings = findings_new();

	if (is_mostly_held)
		add_holders(findings, shown);
	add_lost(findings, shown);
	add_gaps(findings, shown);
	if (!is_mostly_held)
		add_holders(findings, shown);
	return findings;
}
