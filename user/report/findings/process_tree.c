#include "report/findings/parts.h"

#include "base/clock.h"
#include "report/findings/footprint.h"

#define MAX_PROGRAMS_NAMED 3
/* A joint peak is reported only if it is this many times the largest single one. */
#define MIN_JOINT_FACTOR 1.25
#define MIN_PROGRAM_SHARE 0.05

/* A change in the sum of the processes' RSS. Unsigned, since the sum wraps back into range. */
struct step {
	uint64_t time_ns;
	uint64_t bytes;
};

/* The processes of one name, at one moment. */
struct name_group {
	const char *name;
	uint64_t processes;
	uint64_t rss_bytes;
};

/* A sample holds until the next, or the end; one taken at the very end holds for no time. */
static bool has_usable_rss(const struct process *process, const struct timeline_sample *sample)
{
	return is_measured(sample->rss_bytes) && sample->time_ns < process->end_ns;
}

static void add_steps(GArray *steps, const struct process *process)
{
	uint64_t level = 0;

	FOR_EACH(const struct timeline_sample, sample, process->timeline) {
		const uint64_t bytes = figure_or_zero(sample->rss_bytes);

		if (!has_usable_rss(process, sample) || bytes == level)
			continue;
		g_array_append_val(steps, ((struct step){ sample->time_ns, bytes - level }));
		level = bytes;
	}
	g_array_append_val(steps, ((struct step){ process->end_ns, -level }));
}

DEFINE_SMALLEST_FIRST(earliest_first, struct step, time_ns)

/* The largest sum, and when it was reached. */
static struct step find_joint_peak(const struct view *view)
{
	g_autoptr(GArray) steps = g_array_new(FALSE, FALSE, sizeof(struct step));
	struct step peak = { 0 }, now = { 0 };

	FOR_EACH(const struct view_process, shown, view->processes)
		add_steps(steps, shown->process);
	g_array_sort(steps, earliest_first);
	FOR_EACH(const struct step, step, steps) {
		if (step->time_ns != now.time_ns && now.bytes > peak.bytes)
			peak = now;
		now = (struct step){ step->time_ns, now.bytes + step->bytes };
	}
	return peak;
}

static uint64_t rss_at(const struct process *process, uint64_t time_ns)
{
	uint64_t level = 0;

	FOR_EACH(const struct timeline_sample, sample, process->timeline)
		if (has_usable_rss(process, sample) && sample->time_ns <= time_ns)
			level = figure_or_zero(sample->rss_bytes);
	return time_ns < process->end_ns ? level : 0;
}

DEFINE_LARGEST_FIRST(largest_first, struct name_group, rss_bytes)

static GArray *programs_at(const struct view *view, uint64_t time_ns)
{
	g_autoptr(GHashTable) positions = g_hash_table_new(g_str_hash, g_str_equal); /* from 1 */
	GArray *programs = g_array_new(FALSE, TRUE, sizeof(struct name_group));

	FOR_EACH(const struct view_process, shown, view->processes) {
		const char *name = shown->process->name;
		const uint64_t rss_bytes = rss_at(shown->process, time_ns);
		guint position = GPOINTER_TO_UINT(g_hash_table_lookup(positions, name));

		if (!rss_bytes)
			continue;
		if (!position) {
			position = g_array_set_size(programs, programs->len + 1)->len;
			g_hash_table_insert(positions, (void *)name, GUINT_TO_POINTER(position));
		}

		struct name_group *program =
			&g_array_index(programs, struct name_group, position - 1);

		*program = (struct name_group){ name, program->processes + 1,
						program->rss_bytes + rss_bytes };
	}
	g_array_sort(programs, largest_first);
	return programs;
}

static void add_joint_peak(GArray *findings, const struct view *view)
{
	const struct step peak = find_joint_peak(view);
	uint64_t largest = 0;

	FOR_EACH(const struct view_process, shown, view->processes)
		largest = MAX(largest, figure_or_zero(shown->process->memory.peak_rss_bytes));
	/* A waiting shell or two beside a small program are not worth reporting either. */
	if (peak.bytes < MAX(MIN_JOINT_FACTOR * largest, largest + 8.0 * MIB))
		return;

	g_autoptr(GArray) programs = programs_at(view, peak.time_ns);
	g_autoptr(GString) list = g_string_new(NULL);

	for (guint i = 0; i < MIN(programs->len, MAX_PROGRAMS_NAMED); i++) {
		const struct name_group *program = &g_array_index(programs, struct name_group, i);

		if (!i || program->rss_bytes >= MIN_PROGRAM_SHARE * peak.bytes)
			g_string_append_printf(list, "%s%s in %s %s", i ? ", " : "",
					       format_size(program->rss_bytes).text,
					       format_count(program->processes).text,
					       program->name);
	}
	findings_add(
		findings, FINDING_FACT, 0,
		"The sum of the processes' RSS peaked at about %s (%s in): %s. Pages that they "
		"share count in each.",
		format_size(peak.bytes).text, format_duration(peak.time_ns).text, list->str);
	/* A command is traced to learn what it needs; a running process, because it grows. */
	if (view->profile->attached)
		findings_set_role(findings, ROLE_EXTRA);
}

/* Only processes that were still running: the steps of a build all grow, and then end. */
static void add_joint_growth(GArray *findings, const struct view *view)
{
	uint64_t running = 0, growing = 0, level = 0, bytes_per_minute = 0;
	bool leaks = false;

	FOR_EACH(const struct view_process, shown, view->processes) {
		if (shown->process->ending != ENDING_RUNNING)
			continue;
		running++;
		leaks |= process_footprint_leaks(shown->process);
		growing += view_process_grows(shown);
		level += shown->process->growth.trend == TREND_LEVEL;
		bytes_per_minute += view_growth_per_minute(shown);
	}
	if (running > 1 && growing)
		findings_add(findings, FINDING_WARNING, 0,
			     "Growing: %s of the %s processes still running, by %s%s/min in all.",
			     format_count(growing).text, format_count(running).text,
			     profile_is_estimated(view->profile) ? "~" : "",
			     format_size(bytes_per_minute).text);
	else if (running > 1 && level == running && !leaks)
		findings_add(findings, FINDING_FACT, 0,
			     "Nothing grows. No site grows steadily in any of the %s processes "
			     "still running.",
			     format_count(running).text);
}

void findings_add_tree(GArray *findings, const struct view *view)
{
	if (view->processes->len < 2)
		return;
	findings_add_tree_footprint(findings, view);
	add_joint_growth(findings, view);
	add_joint_peak(findings, view);
}
