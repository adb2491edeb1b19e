#include "report/view/tree_footprint.h"

struct tree_footprint view_tree_footprint(const struct view *view)
{
	const struct figure zero = figure_of(0);
	struct tree_footprint tree = { 0, zero, zero, zero, 0, 0 };
	uint64_t pss_rate = 0;

	FOR_EACH(const struct view_process, shown, view->processes) {
		const struct memory_reading *memory = &shown->process->memory;
		const struct footprint_growth *growth = &shown->process->footprint_growth;

		if (shown->process->ending != ENDING_RUNNING)
			continue;
		tree.processes++;
		tree.rss_bytes = figure_add(tree.rss_bytes, memory->rss_bytes);
		tree.pss_bytes = figure_add(tree.pss_bytes, memory->pss_bytes);
		tree.private_bytes = figure_add(tree.private_bytes, memory->private_bytes);
		tree.copiers += figure_or_zero(growth->copied_bytes) > 0;
		tree.copied_bytes_per_minute += figure_or_zero(growth->copied_bytes);
		pss_rate += figure_or_zero(growth->pss_bytes);
	}
	/* Of all who write to a page, the last keeps the original, which costs nothing. */
	if (tree.copiers > 1 && pss_rate)
		tree.copied_bytes_per_minute = MIN(tree.copied_bytes_per_minute, pss_rate);
	return tree;
}
