#include "report/findings/footprint.h"

#include "base/clock.h"
#include "report/findings/parts.h"
#include "report/view/tree_footprint.h"

#define NEAR_LIMIT_PERCENT 90
#define NOTABLE_SHARING_BYTES (16 * MIB)

const char *memory_kind_noun(enum memory_kind kind)
{
	static const char *const nouns[MEMORY_KINDS] = {
		[MEMORY_ANONYMOUS] = "anonymous",  [MEMORY_FILE] = "file",
		[MEMORY_TMPFS] = "tmpfs file",	   [MEMORY_MEMFD] = "memfd",
		[MEMORY_SHARED] = "shared memory", [MEMORY_DMA_BUF] = "dma-buf",
		[MEMORY_DEVICE] = "device",
	};

	return nouns[kind];
}

char *memory_group_phrase(const struct memory_group *group)
{
	/* The kernel calls every shared mapping without a file /dev/zero. */
	const bool has_name = *group->name && !g_str_equal(group->name, "*") &&
			      !g_str_equal(group->name, "/dev/zero");

	if (has_name && g_str_has_suffix(group->name, "*") && group->kind == MEMORY_FILE)
		return g_strdup_printf("the %ss %s", memory_kind_noun(group->kind), group->name);
	return has_name ? g_strdup_printf("the %s %s", memory_kind_noun(group->kind), group->name)
			: g_strdup_printf("the process's %s%s", memory_kind_noun(group->kind),
					  group->kind == MEMORY_SHARED ? "" : "s");
}

static bool is_file(enum memory_kind kind)
{
	return kind == MEMORY_FILE;
}

/* NULL if no group of a wanted kind has gained. Without a test, every kind is wanted. */
static const struct memory_group *most_gained(const GArray *groups,
					      bool (*is_wanted)(enum memory_kind))
{
	const struct memory_group *best = NULL;
	int64_t most = 0;

	FOR_EACH(const struct memory_group, group, groups) {
		const int64_t added = signed_figure_or(group->added_bytes, 0);

		if (added > most && (!is_wanted || is_wanted(group->kind))) {
			best = group;
			most = added;
		}
	}
	return best;
}

static const struct memory_group *rising_shared_group(const struct process *process)
{
	return figure_or_zero(process->footprint_growth.shared_bytes)
		       ? most_gained(process->memory.mappings, memory_kind_is_shared)
		       : NULL;
}

/* Otherwise the process only touches more of what it had mapped, as a database does its buffers. */
static bool gains_mappings(const struct memory_group *group)
{
	return signed_figure_or(group->added_mapped_bytes, 0) >=
	       signed_figure_or(group->added_bytes, 0) / 2;
}

/* Copied pages are a matter of the whole tree. */
static bool leaks_by_itself(const struct process *process)
{
	const struct footprint_growth *growth = &process->footprint_growth;
	const struct memory_group *shared = rising_shared_group(process);

	return figure_or_zero(growth->descriptor_bytes) ||
	       figure_or_zero(growth->unjoined_threads) || (shared && gains_mappings(shared));
}

bool process_footprint_leaks(const struct process *process)
{
	return leaks_by_itself(process) || figure_or_zero(process->footprint_growth.copied_bytes);
}

static uint64_t add_unjoined_threads(GArray *findings, const struct process *process)
{
	const uint64_t per_minute = figure_or_zero(process->footprint_growth.unjoined_threads);
	const uint64_t threads = figure_or_zero(process->memory.unjoined_threads);

	if (!per_minute || !threads)
		return 0;

	const uint64_t rate =
		figure_or_zero(process->memory.unjoined_stack_bytes) / threads * per_minute;

	findings_add(findings, FINDING_WARNING, 0,
		     "Thread stacks leak %s/min: each minute %s end and are never joined (%s so "
		     "far).",
		     format_size(rate).text, count_of(per_minute, "thread").text,
		     format_count(threads).text);
	findings_add_next(findings, "Join the threads with pthread_join, or detach them.");
	return rate;
}

static uint64_t add_shared_memory(GArray *findings, const struct process *process)
{
	const uint64_t rate = figure_or_zero(process->footprint_growth.shared_bytes);
	const struct memory_group *group = rising_shared_group(process);

	if (!group)
		return 0;

	g_autofree char *name = memory_group_phrase(group);

	if (!gains_mappings(group)) {
		findings_add(findings, FINDING_FACT, 0,
			     "RSS rises by %s/min as the process touches more of %s, which it had "
			     "mapped already. That stops at the mapping's size, %s; %s is resident "
			     "now.",
			     format_size(rate).text, name, format_size(group->mapped_bytes).text,
			     format_size(group->bytes).text);
		return rate;
	}
	findings_add(findings, FINDING_WARNING, 0,
		     "Shared memory leaks %s/min, in mappings of %s: now %s in %s.",
		     format_size(rate).text, name, format_size(group->bytes).text,
		     count_of(group->count, "mapping").text);
	findings_add_next(findings, "Unmap each mapping with munmap when it is done with; closing "
				    "its descriptor is not enough.");
	return rate;
}

static void add_descriptors(GArray *findings, const struct process *process)
{
	const struct footprint_growth *growth = &process->footprint_growth;
	const struct memory_group *group = most_gained(process->memory.descriptors, NULL);

	if (!figure_or_zero(growth->descriptor_bytes))
		return;

	g_autofree char *name = group ? memory_group_phrase(group) : NULL;
	g_autofree char *detail = group ? g_strdup_printf(": %s now has %s in %s", name,
							  format_size(group->bytes).text,
							  count_of(group->count, "open file").text)
					: NULL;

	findings_add(findings, FINDING_WARNING, 0,
		     "Memory held by open descriptors grows by %s/min, and shows in no RSS%s.%s",
		     format_measured_size(growth->descriptor_bytes).text, detail ?: "",
		     growth->has_few_descriptor_readings
			     ? " There were few readings, so watch for longer to be sure."
			     : "");
	findings_add_next(findings, group && group->count == 1
					    ? "Truncate or close that file."
					    : "Close each descriptor when it is done with.");
}

static void add_copies(GArray *findings, const struct process *process)
{
	if (figure_or_zero(process->footprint_growth.copied_bytes))
		findings_add(findings, FINDING_WARNING, 0,
			     "Private memory grows by %s/min, which RSS does not show: the process "
			     "writes to pages that it has shared since a fork, and so copies them. "
			     "%s is still shared.",
			     format_measured_size(process->footprint_growth.copied_bytes).text,
			     format_measured_size(process->memory.fork_shared_bytes).text);
}

static uint64_t add_files(GArray *findings, const struct process *process)
{
	const uint64_t rate = figure_or_zero(process->footprint_growth.file_bytes);
	const struct memory_group *group = most_gained(process->memory.mappings, is_file);

	if (!rate || !group)
		return 0;

	g_autofree char *name = memory_group_phrase(group);

	if (group->count > 1 && gains_mappings(group))
		findings_add(findings, FINDING_ADVICE, 0,
			     "RSS rises by %s/min with new mappings of %s, now %s. The kernel can "
			     "drop these pages, but check that the program unmaps what it is done "
			     "with.",
			     format_size(rate).text, name, format_count(group->count).text);
	else
		findings_add(findings, FINDING_FACT, 0,
			     "RSS rises by %s/min with cached pages of %s. That is no leak: the "
			     "kernel can drop them when it needs the memory.",
			     format_size(rate).text, name);
	return rate;
}

/* Returns the rise of RSS that the findings account for. */
static uint64_t add_own_leaks(GArray *findings, const struct process *process)
{
	uint64_t rss_rate = add_shared_memory(findings, process);

	rss_rate += add_unjoined_threads(findings, process);
	add_descriptors(findings, process);
	return rss_rate;
}

uint64_t findings_add_footprint_growth(GArray *findings, const struct process *process)
{
	const uint64_t rss_rate = add_own_leaks(findings, process);

	add_copies(findings, process);
	return rss_rate + add_files(findings, process);
}

/* A forecast deserves no more digits than these. */
static struct phrase format_forecast(uint64_t ns)
{
	static const struct {
		const char *name;
		uint64_t seconds;
	} units[] = { { "day", 86400 }, { "hour", 3600 }, { "minute", 60 } };
	const uint64_t seconds = ns / NS_PER_S;

	for (size_t i = 0; i < G_N_ELEMENTS(units); i++)
		if (seconds >= 2 * units[i].seconds)
			return count_of((seconds + units[i].seconds / 2) / units[i].seconds,
					units[i].name);
	return count_of(MAX(seconds, 1), "second");
}

void findings_add_limit(GArray *findings, const struct process *process)
{
	const struct footprint_growth *growth = &process->footprint_growth;
	const struct cgroup_memory *cgroup = &process->memory.cgroup;

	if (!is_measured(cgroup->limit_bytes) || process->ending != ENDING_RUNNING)
		return;

	const uint64_t limit = figure_or_zero(cgroup->limit_bytes);
	const uint64_t room = cgroup_memory_room(cgroup);

	if (is_measured(growth->until_limit_ns))
		findings_add(
			findings, FINDING_WARNING, 0,
			"At this rate the memory limit of %s is reached in about %s: the cgroup "
			"grows by %s/min and has %s left. The kernel then swaps, or kills a "
			"process.",
			format_size(limit).text,
			format_forecast(figure_or_zero(growth->until_limit_ns)).text,
			format_measured_size(growth->cgroup_bytes).text, format_size(room).text);
	else if (limit - room >= limit / 100 * NEAR_LIMIT_PERCENT)
		findings_add(findings, FINDING_WARNING, 0,
			     "The cgroup is near its memory limit of %s: only %s is left, even "
			     "without its page cache.",
			     format_size(limit).text, format_size(room).text);
	else
		return;
	findings_add_next(findings, "To avoid a kill, restart the process or raise the limit.");
}

/* The report's first process speaks for itself, but a worker may get only a row in a table. */
static void add_leaking_member(GArray *findings, const struct view *view)
{
	g_autoptr(GPtrArray) ranked = view_rank_processes(view);
	const struct process *first =
		view->profile->engine == ENGINE_NONE
			? view->profile->processes->pdata[0]
			: ((const struct view_process *)ranked->pdata[0])->process;
	g_autoptr(GArray) causes = findings_new();
	const struct process *example = NULL;
	uint64_t count = 0;

	for (guint i = 0; i < ranked->len; i++) {
		const struct process *process =
			((const struct view_process *)ranked->pdata[i])->process;

		if (process != first && process->ending == ENDING_RUNNING &&
		    leaks_by_itself(process)) {
			example = example ?: process;
			count++;
		}
	}
	if (!example)
		return;

	g_autofree char *others =
		g_strdup_printf(", one of %s that leak", format_count(count).text);

	add_own_leaks(causes, example);
	FOR_EACH(const struct finding, cause, causes)
		if (cause->role == ROLE_NEXT)
			findings_add_next(findings, "%s", cause->text);
		else if (cause->kind == FINDING_WARNING)
			findings_add(findings, FINDING_WARNING, 0, "In %s (pid %d)%s: %s",
				     example->name, example->pid, count > 1 ? others : "",
				     cause->text);
}

void findings_add_tree_footprint(GArray *findings, const struct view *view)
{
	const struct tree_footprint tree = view_tree_footprint(view);

	if (tree.processes)
		add_leaking_member(findings, view);
	if (tree.processes < 2)
		return;
	if (tree.copiers) {
		findings_add(
			findings, FINDING_WARNING, 0,
			"Together the processes grow by %s/min, which no RSS shows: %s of them "
			"keep%s writing to pages shared since a fork, and each write copies a "
			"page.",
			format_size(tree.copied_bytes_per_minute).text,
			format_count(tree.copiers).text, tree.copiers == 1 ? "s" : "");
		findings_add_next(findings,
				  "Keep workers from writing to inherited data (in Python, "
				  "call gc.freeze() before the fork), or run fewer workers.");
	}
	if (is_measured(tree.pss_bytes) &&
	    figure_or_zero(tree.rss_bytes) >= NOTABLE_SHARING_BYTES) {
		findings_add(findings, FINDING_FACT, 0,
			     "The %s running processes take %s together (PSS), of which %s is "
			     "private to one of them. Their RSS adds up to %s, since a shared page "
			     "counts in each.",
			     format_count(tree.processes).text,
			     format_measured_size(tree.pss_bytes).text,
			     format_measured_size(tree.private_bytes).text,
			     format_measured_size(tree.rss_bytes).text);
		findings_set_role(findings, ROLE_DETAIL);
	}
}

/* What a process's PSS gains by the minute, beyond the causes that have findings of their own. */
static uint64_t unexplained_growth(const struct process *process)
{
	g_autoptr(GArray) causes = findings_new();
	const uint64_t rate = figure_or_zero(process->footprint_growth.pss_bytes);

	return findings_add_footprint_growth(causes, process) < rate / 2 ? rate : 0;
}

static void add_unexplained_growth(GArray *findings, const struct view *view)
{
	const struct process *fastest = NULL;
	uint64_t most = 0;

	/* A process's share also rises when others copy pages away from it. */
	if (view_tree_footprint(view).copiers)
		return;
	FOR_EACH(const struct view_process, shown, view->processes) {
		const uint64_t rate = unexplained_growth(shown->process);

		fastest = rate > most ? shown->process : fastest;
		most = MAX(most, rate);
	}
	if (!fastest)
		return;
	findings_add(findings, FINDING_WARNING, 0,
		     "The memory (PSS) of %s (pid %d) grows by %s/min.", fastest->name,
		     fastest->pid, format_size(most).text);
	if (fastest->memory.heap_obstacle == HEAP_OBSTACLE_GO)
		findings_add_next(findings,
				  "To name the code that allocates it, " GO_HEAP_ADVICE ".");
	else
		findings_add_next(findings,
				  "Run `heaptap attach %d` to name the code that allocates it.",
				  fastest->pid);
}

GArray *findings_about_explained(const struct view *view, const struct process *process)
{
	GArray *findings = findings_new();
	const uint64_t explained = findings_add_footprint_growth(findings, process);

	add_unexplained_growth(findings, view);
	findings_add_limit(findings, process);
	findings_add_tree_footprint(findings, view);
	if (view->profile->duration_ns && !findings_warn(findings) && !explained)
		findings_add(
			findings, FINDING_FACT, 0,
			"Its memory showed no steady rise of 1 MiB or more in %s. `heaptap attach "
			"%d` finds slower leaks.",
			format_duration(view->profile->duration_ns).text, process->pid);

	const guint first = findings->len;
	const bool has_cause = findings_warn(findings);

	findings_add_memory(findings, process);
	if (has_cause)
		findings_demote(findings, first, ROLE_DETAIL);
	if (!findings->len)
		findings_add(findings, FINDING_FACT, 0,
			     "Nothing stands out: there is little here to give back.");
	return findings;
}
