#include "report/check/bypass.h"

#include "base/units.h"

/* Less may be static data, and what the loader and libc keep for themselves. */
#define MIN_BYPASS_BYTES (16 * MIB)
/* glibc's smallest chunk, which a block of one byte takes. */
#define BLOCK_OVERHEAD_BYTES 32

static uint64_t ledger_heap(const struct ledger *ledger)
{
	return figure_or_zero(ledger->heap_in_use) + figure_or_zero(ledger->heap_free);
}

static uint64_t ledger_rest(const struct ledger *ledger)
{
	return figure_or_zero(ledger->stacks) + figure_or_zero(ledger->files);
}

uint64_t bypass_bytes(const struct process *process)
{
	const struct memory_reading *memory = &process->memory;
	uint64_t blocks = process->totals.live_blocks;
	uint64_t heap = figure_or_zero(memory->heap_resident_bytes);
	uint64_t rest = ledger_rest(&memory->ledger);
	uint64_t peak = figure_or_zero(memory->peak_rss_bytes);
	uint64_t first_rss = 0, highest_rss = 0;

	FOR_EACH(const struct timeline_sample, sample, process->timeline) {
		blocks = MAX(blocks, sample->live_blocks);
		heap = MAX(heap, ledger_heap(&sample->ledger));
		rest = MAX(rest, ledger_rest(&sample->ledger));
		first_rss = first_rss ?: figure_or_zero(sample->rss_bytes);
		highest_rss = MAX(highest_rss, figure_or_zero(sample->rss_bytes));
	}
	heap = MAX(heap, process->totals.peak_bytes + blocks * BLOCK_OVERHEAD_BYTES);
	/* Memory from before the trace may be in heap blocks, so only the growth of RSS counts. */
	if (process->origin != ORIGIN_EXEC)
		peak = highest_rss - first_rss;

	const uint64_t explained = heap + rest + figure_or_zero(memory->tracer_bytes);
	const uint64_t bytes = peak - MIN(peak, explained);

	return bytes > heap && bytes >= MIN_BYPASS_BYTES ? bytes : 0;
}
