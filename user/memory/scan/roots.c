#include "memory/scan/roots.h"

static void add_outside(struct roots *roots, struct root root, const GArray *excluded)
{
	for (uint64_t at = root.range.start, end = root.range.end; at < end;) {
		const struct address_range *next = ranges_from(excluded, at);

		root.range = (struct address_range){ round_up(at, WORD_BYTES),
						     round_down(next ? MIN(next->start, end) : end,
								WORD_BYTES) };
		if (root.range.start < root.range.end)
			g_array_append_val(roots->all, root);
		at = next ? next->end : end;
	}
}

void roots_find(struct process_memory *memory, const struct heap_listing *listing,
		const GArray *threads, struct roots *roots)
{
	g_autoptr(GArray) excluded = g_array_copy(listing->heap);

	*roots = (struct roots){ .all = g_array_new(false, false, sizeof(struct root)),
				 .unread_bytes = memory->status.swap_bytes,
				 .pointer_mask = UINT64_MAX };
	FOR_EACH(const struct thread_sample, thread, threads)
		roots->lacks_registers |= !thread->has_registers;
	g_array_append_vals(excluded, listing->records->data, listing->records->len);
	ranges_merge(excluded);
	for (size_t i = 0; i < memory->pages.run_count; i++) {
		const struct address_range run = memory->pages.runs[i].range;
		const bool is_file = smaps_find(&memory->smaps, run.start)->mapping.inode;

		add_outside(roots,
			    (struct root){ is_file ? ROOT_STATIC : ROOT_MAPPING, .range = run },
			    excluded);
	}
}

void roots_clear(struct roots *roots)
{
	g_clear_pointer(&roots->all, g_array_unref);
}
