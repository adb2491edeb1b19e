#include "serve/snapshots.h"

#include "base/each.h"

void snapshot_empty_ended(struct profile *snapshot)
{
	for (guint i = 0; i < snapshot->processes->len; i++) {
		const struct process *process = snapshot->processes->pdata[i];

		if (process->ending == ENDING_RUNNING)
			continue;
		FOR_EACH(struct site, site, process->sites)
			site->live_blocks = site->live_bytes = 0;
	}
}

static const struct process *find_image(const struct profile *profile, const struct process *wanted)
{
	for (guint i = 0; i < profile->processes->len; i++) {
		const struct process *process = profile->processes->pdata[i];

		if (process->pid == wanted->pid && process->start_ns == wanted->start_ns)
			return process;
	}
	return NULL;
}

/* A trace only ever adds sites, at the end. */
static void subtract_sites(GArray *sites, const GArray *earlier)
{
	for (guint i = MIN(sites->len, earlier->len); i--;) {
		const struct site *old = &g_array_index(earlier, struct site, i);
		struct site *site = &g_array_index(sites, struct site, i);

		site->allocations -= old->allocations;
		site->allocated_bytes -= old->allocated_bytes;
		site->live_blocks -= old->live_blocks;
		site->live_bytes -= old->live_bytes;
		if (!site->allocations && !site->live_blocks)
			g_array_remove_index_fast(sites, i);
	}
}

void snapshot_subtract(struct profile *snapshot, const struct profile *earlier)
{
	for (guint i = 0; i < snapshot->processes->len; i++) {
		const struct process *process = snapshot->processes->pdata[i];
		const struct process *before = find_image(earlier, process);

		if (before)
			subtract_sites(process->sites, before->sites);
	}
	snapshot->start_unix_ns += earlier->duration_ns;
	snapshot->duration_ns -= earlier->duration_ns;
}
