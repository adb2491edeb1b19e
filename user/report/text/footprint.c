#include "report/findings/footprint.h"

#include "report/text/sections.h"

#define MAX_MEMBERS 8
/* A mapping is listed if it has this much, and this share of the RSS. */
#define LISTED_BYTES (4 * MIB)
#define LISTED_PERCENT 2

static void print_group(const struct printer *printer, const struct memory_group *group,
			const char *noun)
{
	g_autofree char *name = text_printable(group->name);
	const int64_t added = signed_figure_or(group->added_bytes, 0);

	fprintf(printer->out, "  %9s  %s%s%s", format_size(group->bytes).text,
		memory_kind_noun(group->kind), *name ? " " : "", name);
	if (group->count > 1)
		fprintf(printer->out, ", %s", count_of(group->count, noun).text);
	if (added >= (int64_t)MIB)
		fprintf(printer->out, "; %s more than at first", format_size(added).text);
	fputc('\n', printer->out);
}

/* The ledger has told of the anonymous memory, unless the program has named it. */
static bool is_worth_listing(const struct memory_group *group, uint64_t rss_bytes)
{
	return group->bytes >= MAX(LISTED_BYTES, rss_bytes / 100 * LISTED_PERCENT) &&
	       (group->kind != MEMORY_ANONYMOUS || g_str_has_prefix(group->name, "[anon:"));
}

void print_large_mappings(const struct printer *printer, const struct view_process *shown)
{
	const struct memory_reading *memory = &shown->process->memory;
	unsigned rows = 0;

	FOR_EACH(const struct memory_group, group, memory->mappings) {
		if (rows == printer->rows ||
		    !is_worth_listing(group, figure_or_zero(memory->rss_bytes)))
			continue;
		if (!rows++)
			print_heading(printer, "LARGE MAPPINGS", "in RSS, by kind and name");
		print_group(printer, group, "mapping");
	}
}

void print_descriptors(const struct printer *printer, const struct view_process *shown)
{
	const struct memory_reading *memory = &shown->process->memory;

	if (figure_or_zero(memory->descriptor_bytes) < MIB)
		return;
	print_heading(printer, "HELD BY DESCRIPTORS", "%s, beside the RSS",
		      format_measured_size(memory->descriptor_bytes).text);
	for (guint i = 0; i < MIN(memory->descriptors->len, printer->rows); i++)
		print_group(printer, &g_array_index(memory->descriptors, struct memory_group, i),
			    "open file");
}

void print_limit(const struct printer *printer, const struct view_process *shown)
{
	const struct cgroup_memory *cgroup = &shown->process->memory.cgroup;

	if (!cgroup->path)
		return;

	g_autofree char *path = text_printable(cgroup->path);

	print_heading(printer, "MEMORY LIMIT", "%s of %s (%s) is used, in the cgroup %s",
		      format_measured_size(cgroup->used_bytes).text,
		      format_measured_size(cgroup->limit_bytes).text,
		      format_share(figure_or_zero(cgroup->used_bytes),
				   figure_or_zero(cgroup->limit_bytes))
			      .text,
		      path);
	fprintf(printer->out,
		"  %s anonymous, %s tmpfs and shared, %s kernel memory, %s page cache that the "
		"kernel can drop\n",
		format_measured_size(cgroup->anonymous_bytes).text,
		format_measured_size(cgroup->shared_bytes).text,
		format_measured_size(cgroup->kernel_bytes).text,
		format_measured_size(cgroup->page_cache_bytes).text);
}

void print_sharing(const struct printer *printer, const struct memory_reading *memory)
{
	if (!is_measured(memory->private_bytes))
		return;
	fprintf(printer->out, "  PSS (its fair share of shared pages) %s, private %s",
		format_measured_size(memory->pss_bytes).text,
		format_measured_size(memory->private_bytes).text);
	if (figure_or_zero(memory->fork_shared_bytes) >= MIB)
		fprintf(printer->out, ", shared since a fork %s",
			format_measured_size(memory->fork_shared_bytes).text);
	fputc('\n', printer->out);
}

static int largest_first(const void *a, const void *b)
{
	const struct memory_reading *left = &(*(const struct process *const *)a)->memory;
	const struct memory_reading *right = &(*(const struct process *const *)b)->memory;

	return figure_compare(figure_or(right->pss_bytes, figure_or_zero(right->rss_bytes)),
			      figure_or(left->pss_bytes, figure_or_zero(left->rss_bytes)));
}

void print_descendants(const struct printer *printer, const struct profile *profile)
{
	g_autoptr(GPtrArray) sorted = g_ptr_array_new();

	for (guint i = 1; i < profile->processes->len; i++)
		g_ptr_array_add(sorted, profile->processes->pdata[i]);
	if (!sorted->len)
		return;
	g_ptr_array_sort(sorted, largest_first);
	fprintf(printer->out, "\nNot counted above: its %s\n%s%11s%11s%11s%s\n",
		count_of(sorted->len, "descendant").text, printer->style.dim, "PSS", "private",
		"RSS", printer->style.reset);
	for (guint i = 0; i < MIN(sorted->len, MAX_MEMBERS); i++) {
		const struct process *process = sorted->pdata[i];
		g_autofree char *name = text_printable(process->name);

		fprintf(printer->out, "%11s%11s%11s  heaptap explain %d  %s# %s%s\n",
			format_measured_size(process->memory.pss_bytes).text,
			format_measured_size(process->memory.private_bytes).text,
			format_measured_size(process->memory.rss_bytes).text, process->pid,
			printer->style.dim, name, printer->style.reset);
	}
}
