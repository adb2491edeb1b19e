#include "memory/reading.h"

#include <errno.h>

#include "agent/gate/layout.h"
#include "base/clock.h"
#include "base/units.h"
#include "memory/allocators/reader.h"
#include "memory/footprint/footprint.h"
#include "memory/known_blocks.h"
#include "memory/thread_stacks.h"
#include "target/process.h"

#define MAX_ATTEMPTS 3
/* If RSS moves by more than this during a reading, its parts belong to no one moment. */
#define MAX_DRIFT_PERCENT 10

static void set_kernel_figures(const struct smaps *smaps, struct memory_reading *reading)
{
	const struct usage *total = &smaps->total;
	uint64_t shared = 0, own = 0;

	reading->rss_bytes = figure_of(total->rss_bytes);
	reading->swap_bytes = figure_of(total->swap_bytes);
	reading->huge_page_bytes = figure_of(total->huge_page_bytes);
	reading->hugetlb_bytes = figure_of(total->hugetlb_bytes);
	reading->lazy_free_bytes = figure_of(total->lazy_free_bytes);

	for (const struct area *area = smaps->areas; area < smaps->areas + smaps->count; area++) {
		if (!area->mapping.shared)
			continue;
		shared += area->usage.rss_bytes - area->usage.anonymous_bytes;
		if (g_str_has_prefix(area->mapping.name, OWN_MAPPING_PREFIX))
			own += area->usage.rss_bytes;
	}
	reading->tracer_bytes = figure_of(own);
	reading->ledger.shared = figure_of(shared);
	reading->ledger.files = figure_of(total->rss_bytes - total->anonymous_bytes - shared);
}

/* The gate's state follows its code, and becomes resident page by page as samples are taken. */
static uint64_t gate_resident_bytes(const struct process_memory *memory)
{
	const struct smaps *smaps = &memory->smaps;
	uint64_t bytes = 0;

	for (const struct area *area = smaps->areas; area < smaps->areas + smaps->count; area++) {
		const struct address_range state = {
			area->mapping.end, area->mapping.end + sizeof(struct gate_state)
		};

		if (g_str_equal(area->mapping.name, "/memfd:" GATE_NAME))
			FOR_EACH_PAGE(walk, &memory->pages, state)
				bytes += memory->pages.page_bytes;
	}
	return bytes;
}

struct page_totals {
	uint64_t bytes[USE_HEAP_TOP + 1]; /* by enum page_use */
	uint64_t pinned;
};

static struct page_totals sum_pages(const struct page_table *pages)
{
	struct page_totals totals = { 0 };

	for (size_t i = 0; i < pages->page_count; i++) {
		const struct resident_page *page = &pages->pages[i];

		totals.bytes[page->use] += pages->page_bytes;
		totals.pinned += page->use == USE_HEAP ? page->free_bytes : 0;
	}
	return totals;
}

/* Pages that came after the kernel's count must not make the parts exceed it. */
static uint64_t take(uint64_t *left, uint64_t bytes)
{
	bytes = MIN(bytes, *left);
	*left -= bytes;
	return bytes;
}

static void set_ledger(const struct process_memory *memory, bool knows_heap_pages,
		       struct memory_reading *reading)
{
	const struct page_totals totals = sum_pages(&memory->pages);
	struct ledger *ledger = &reading->ledger;
	uint64_t left = memory->smaps.total.anonymous_bytes;

	ledger->stacks = figure_of(take(&left, totals.bytes[USE_STACK]));
	ledger->anonymous = figure_of(left);

	const struct heap_free_parts parts = {
		.trimmable = figure_of(take(&left, totals.bytes[USE_HEAP_SPARE])),
		.arena_tops = figure_of(take(&left, totals.bytes[USE_HEAP_TOP])),
		.pinned = figure_of(take(&left, totals.pinned)),
	};
	const uint64_t in_use = take(&left, totals.bytes[USE_HEAP] - totals.pinned);

	if (knows_heap_pages)
		reading->heap_resident_bytes = figure_of(figure_or_zero(ledger->anonymous) - left);
	if (reading->heap_obstacle) {
		reading->extra_arena_free_bytes = reading->most_arena_free_bytes = NOT_MEASURED;
		return;
	}
	ledger->heap_in_use = figure_of(in_use);
	ledger->heap_free = figure_add(figure_add(parts.trimmable, parts.arena_tops), parts.pinned);
	ledger->anonymous = figure_of(left);
	/* What another allocator would return on request is its own affair. */
	if (!is_measured(reading->arenas))
		reading->heap_free_parts.pinned = parts.pinned;
	else
		reading->heap_free_parts = parts;
}

/* For a heap that no reader could read. Returns whether the heap's pages are known. */
static bool read_heap_from_trace(struct process_memory *memory, struct memory_reading *reading)
{
	const bool knows_pages = claim_allocator_mappings(memory);

	claim_thread_stacks(memory);
	if (!knows_pages || !memory->request.has_all_blocks)
		return knows_pages;

	/* If blocks lie in mappings that we have not seen made, so may any free page. */
	const bool fits = !process_memory_is_too_doubtful(memory, claim_blocks(memory));

	reading->heap_obstacle = fits ? HEAP_OBSTACLE_NONE : reading->heap_obstacle;
	return fits;
}

/* Returns whether the heap's pages are known. */
static bool read_heap(struct process_memory *memory, struct memory_reading *reading)
{
	if (memory->request.skips_heap) {
		reading->heap_obstacle = HEAP_OBSTACLE_SKIPPED;
		claim_thread_stacks(memory);
		return false;
	}
	reading->heap_obstacle = allocator_measure(memory, reading);
	if (reading->heap_obstacle && !is_measured(reading->arenas))
		return read_heap_from_trace(memory, reading);
	claim_thread_stacks(memory);
	if (!reading->heap_obstacle && memory->request.blocks)
		note_known_blocks(memory);
	return !reading->heap_obstacle;
}

static bool has_drifted(const struct process_status *before, const struct process_status *after)
{
	const uint64_t low = MIN(before->rss_bytes, after->rss_bytes);
	const uint64_t high = MAX(before->rss_bytes, after->rss_bytes);

	return high - low > MAX(NEGLIGIBLE_BYTES, high / 100 * MAX_DRIFT_PERCENT);
}

static struct error *read_once(struct memory_request *request, uint64_t deadline_ns,
			       struct memory_reading *reading, GHashTable **pinned)
{
	AUTO(process_memory) *memory = NULL;
	struct process_status after;

	TRY(process_memory_open(request, deadline_ns, &memory));
	memory_reading_clear(reading);
	*reading = (struct memory_reading){ .exact = true };
	set_kernel_figures(&memory->smaps, reading);
	reading->gate_bytes = figure_of(gate_resident_bytes(memory));

	bool knows_heap_pages = read_heap(memory, reading);

	request->allocator = memory->request.allocator;

	/* The time that the footprint takes must not cast doubt on the heap's figures. */
	const bool is_gone = failed(process_read_status(request->pid, &after));
	const bool ran_out = memory->has_stopped;

	footprint_read(memory, reading);
	if (request->cancelled && *request->cancelled)
		return error_errno(ECANCELED, "cannot read pid %d", request->pid);
	if (is_gone || process_memory_is_stale(memory))
		return error_new("pid %d exited or called exec while its memory was being read",
				 request->pid);
	if (ran_out || (!reading->heap_obstacle && has_drifted(&memory->status, &after))) {
		reading->heap_obstacle = ran_out ? HEAP_OBSTACLE_TIME : HEAP_OBSTACLE_UNSTEADY;
		reading->mallinfo.uordblks = reading->mallinfo.fordblks = NOT_MEASURED;
		knows_heap_pages = false;
	}
	reading->exact &=
		memory->status.rss_bytes == after.rss_bytes &&
		(!reading->heap_obstacle || reading->heap_obstacle == HEAP_OBSTACLE_ALLOCATOR ||
		 reading->heap_obstacle == HEAP_OBSTACLE_SCATTERED);
	reading->peak_rss_bytes =
		figure_of(MAX(after.peak_rss_bytes, figure_or_zero(reading->rss_bytes)));
	set_ledger(memory, knows_heap_pages, reading);
	if (pinned && request->blocks && !reading->heap_obstacle)
		*pinned = pinned_bytes_by_site(memory);
	return NULL;
}

struct error *memory_read(struct memory_request *request, struct memory_reading *reading,
			  GHashTable **pinned)
{
	const uint64_t deadline_ns =
		request->budget_ns ? clock_read_ns(CLOCK_THREAD_CPUTIME_ID) + request->budget_ns
				   : 0;

	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		TRY(read_once(request, deadline_ns, reading, pinned));
		if (reading->heap_obstacle != HEAP_OBSTACLE_UNSTEADY)
			break;
	}
	return NULL;
}
