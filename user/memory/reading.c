#include "memory/reading.h"

#include <errno.h>

#include "base/clock.h"
#include "base/units.h"
#include "memory/allocators/glibc/glibc.h"
#include "memory/known_blocks.h"
#include "memory/thread_stacks.h"
#include "target/process.h"

#define MAX_ATTEMPTS 3
/* If RSS moves by more than this during a reading, its parts belong to no one moment. */
#define MAX_DRIFT_PERCENT 10
/* How the preload engine's rings and tables are named. */
#define OWN_MAPPING_PREFIX "/memfd:heaptap-"

static void set_kernel_figures(const struct smaps *smaps, struct memory_reading *reading)
{
	const struct usage *total = &smaps->total;
	struct ledger *ledger = &reading->ledger;

	reading->rss_bytes = total->rss_bytes;
	reading->swap_bytes = total->swap_bytes;
	reading->huge_page_bytes = total->huge_page_bytes;
	reading->hugetlb_bytes = total->hugetlb_bytes;
	reading->lazy_free_bytes = total->lazy_free_bytes;
	ledger->shared = reading->tracer_bytes = 0;
	for (const struct area *area = smaps->areas; area < smaps->areas + smaps->count; area++) {
		if (!area->mapping.shared)
			continue;
		ledger->shared += area->usage.rss_bytes - area->usage.anonymous_bytes;
		if (g_str_has_prefix(area->mapping.name, OWN_MAPPING_PREFIX))
			reading->tracer_bytes += area->usage.rss_bytes;
	}
	ledger->files = total->rss_bytes - total->anonymous_bytes - ledger->shared;
}

struct tally {
	uint64_t bytes[USE_HEAP_TOP + 1]; /* by enum page_use */
	uint64_t pinned;
};

static struct tally tally_pages(const struct page_table *pages)
{
	struct tally tally = { 0 };

	for (size_t i = 0; i < pages->page_count; i++) {
		const struct page *page = &pages->pages[i];

		tally.bytes[page->use] += pages->page_bytes;
		tally.pinned += page->use == USE_HEAP ? page->free_bytes : 0;
	}
	return tally;
}

/* Pages that came after the kernel's count must not make the parts exceed it. */
static uint64_t take(uint64_t *left, uint64_t bytes)
{
	bytes = MIN(bytes, *left);
	*left -= bytes;
	return bytes;
}

static void set_ledger(const struct survey *survey, bool knows_heap_pages,
		       struct memory_reading *reading)
{
	const struct tally tally = tally_pages(&survey->pages);
	struct ledger *ledger = &reading->ledger;
	uint64_t left = survey->smaps.total.anonymous_bytes;

	ledger->stacks = take(&left, tally.bytes[USE_STACK]);
	ledger->anonymous = left;

	const struct heap_free_parts parts = {
		.trimmable = take(&left, tally.bytes[USE_HEAP_SPARE]),
		.arena_tops = take(&left, tally.bytes[USE_HEAP_TOP]),
		.pinned = take(&left, tally.pinned),
	};
	const uint64_t in_use = take(&left, tally.bytes[USE_HEAP] - tally.pinned);

	if (knows_heap_pages)
		reading->heap_resident_bytes = ledger->anonymous - left;
	if (reading->heap_obstacle) {
		reading->extra_arena_free_bytes = reading->most_arena_free_bytes = UNMEASURED;
		return;
	}
	ledger->heap_in_use = in_use;
	ledger->heap_free = parts.trimmable + parts.arena_tops + parts.pinned;
	ledger->anonymous = left;
	/* What another allocator would return on request is its own affair. */
	if (reading->arenas == UNMEASURED)
		reading->heap_free_parts.pinned = parts.pinned;
	else
		reading->heap_free_parts = parts;
}

/* Returns whether the heap's pages are known. */
static bool read_glibc_heap(struct survey *survey, const struct glibc_state *glibc,
			    struct memory_reading *reading)
{
	reading->heap_obstacle = glibc_read_arenas(survey, glibc, reading);
	claim_thread_stacks(survey);
	if (reading->heap_obstacle)
		return false;
	reading->heap_obstacle = glibc_claim_mmapped_chunks(survey, glibc, &reading->exact);
	if (reading->heap_obstacle)
		return false;
	if (survey->request->blocks)
		note_glibc_blocks(survey);
	return true;
}

static bool read_other_heap(struct survey *survey, struct memory_reading *reading)
{
	const bool knows_pages = claim_allocator_mappings(survey);

	claim_thread_stacks(survey);
	if (knows_pages && survey->request->has_all_blocks) {
		/* If blocks lie in mappings that we have not seen made, so may any free page. */
		if (!survey_is_too_doubtful(survey, claim_blocks(survey)))
			return true;
		reading->heap_obstacle = HEAP_OBSTACLE_ALLOCATOR;
		return false;
	}
	if (survey->request->allocator != ALLOCATOR_GLIBC)
		reading->heap_obstacle = HEAP_OBSTACLE_ALLOCATOR;
	else if (survey->memory_fd < 0)
		reading->heap_obstacle = HEAP_OBSTACLE_DENIED;
	else
		reading->heap_obstacle =
			survey->met_swap ? HEAP_OBSTACLE_SWAPPED : HEAP_OBSTACLE_LAYOUT;
	return knows_pages;
}

static bool read_heap(struct survey *survey, struct memory_reading *reading)
{
	const enum allocator allocator = survey->request->allocator;
	struct glibc_state glibc;

	/* glibc's idle arena is there under any allocator, and would read as an empty heap. */
	if ((allocator != ALLOCATOR_GLIBC && allocator != ALLOCATOR_NONE) ||
	    !glibc_find_state(survey, &glibc))
		return read_other_heap(survey, reading);

	const bool is_in_use = allocator == ALLOCATOR_GLIBC || glibc.has_been_used;
	const bool knows_pages = is_in_use ? read_glibc_heap(survey, &glibc, reading)
					   : read_other_heap(survey, reading);

	g_array_unref(glibc.arenas);
	return knows_pages;
}

static bool has_drifted(const struct process_status *before, const struct process_status *after)
{
	const uint64_t low = MIN(before->rss_bytes, after->rss_bytes);
	const uint64_t high = MAX(before->rss_bytes, after->rss_bytes);

	return high - low > MAX(NEGLIGIBLE_BYTES, high / 100 * MAX_DRIFT_PERCENT);
}

static struct error *read_once(const struct memory_request *request, uint64_t deadline_ns,
			       struct memory_reading *reading, GHashTable **pinned)
{
	AUTO(survey) *survey = NULL;
	struct process_status after;

	TRY(survey_start(request, deadline_ns, &survey));
	*reading = memory_unmeasured;
	reading->exact = true;
	set_kernel_figures(&survey->smaps, reading);

	bool knows_heap_pages = read_heap(survey, reading);

	if (request->cancelled && *request->cancelled)
		return error_errno(ECANCELED, "cannot read pid %d", request->pid);
	if (failed(process_read_status(request->pid, &after)) || survey_outlived_process(survey))
		return error_new("pid %d exited or called exec while its memory was being read",
				 request->pid);
	if (survey->has_stopped ||
	    (!reading->heap_obstacle && has_drifted(&survey->status, &after))) {
		reading->heap_obstacle =
			survey->has_stopped ? HEAP_OBSTACLE_TIME : HEAP_OBSTACLE_UNSTEADY;
		reading->mallinfo.uordblks = reading->mallinfo.fordblks = UNMEASURED;
		knows_heap_pages = false;
	}
	reading->exact &=
		survey->status.rss_bytes == after.rss_bytes &&
		(!reading->heap_obstacle || reading->heap_obstacle == HEAP_OBSTACLE_ALLOCATOR ||
		 reading->heap_obstacle == HEAP_OBSTACLE_SCATTERED);
	reading->peak_rss_bytes = MAX(after.peak_rss_bytes, reading->rss_bytes);
	set_ledger(survey, knows_heap_pages, reading);
	if (pinned && request->blocks && !reading->heap_obstacle)
		*pinned = pinned_bytes_by_site(survey);
	return NULL;
}

struct error *memory_read(const struct memory_request *request, struct memory_reading *reading,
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
