#include "trace/leak_search.h"

#include <errno.h>

#include "base/address_limit.h"
#include "base/clock.h"
#include "base/log.h"
#include "heap/growth/process_verdict.h"
#include "memory/scan/export.h"
#include "profile/notices.h"
#include "trace/known_heap.h"
#include "trace/machine.h"

/* Holders are named for the sake of growing sites, and a shorter trace shows no growth. */
#define MIN_NAMED_AGE_NS (2 * NS_PER_S)
/* The search of a smaller heap needs too little memory to ask how much is free. */
#define MIN_LARGE_HEAP_BYTES (16 * MIB)

/* What the search found out about the live blocks of one site. */
struct site_result {
	uint64_t blocks[FATE_COUNT]; /* none for FATE_HELD */
	uint64_t bytes[FATE_COUNT];
	const char *holder; /* of most of its held bytes, or NULL */
	uint64_t holder_bytes;
};

/* The bytes of one site that one root holds. */
struct site_share {
	uint64_t key; /* the site, and the root's holder */
	uint64_t bytes;
};

/* A block that no root led to. */
struct unreached_block {
	uint64_t key; /* its address */
	uint32_t site;
	enum block_fate fate;
};

struct leak_search {
	struct scan_request request;
	struct known_heap heap;
	GArray *held_threads;
	bool is_large;
	uint64_t deadline_ns;
	atomic_bool cancelled;

	/* The performing thread owns these until it sets has_result. */
	struct flat_table unreached; /* struct unreached_block */
	bool had_reader;
	GArray *sites; /* struct site_result, by index */
	struct scan_summary summary;
	GStringChunk *strings;
	_Atomic int failure; /* an errno, or 0 */
	atomic_bool has_result;

	uint64_t still_lost; /* the lost blocks that were live when the image ended */
	bool is_finished;
	bool was_in_time; /* it had a result before the image ended */
};

struct leak_search *leak_search_new(const struct recording *recording, const struct image *image,
				    uint64_t max_memory_bytes)
{
	const struct profile *profile = recording->profile;
	const struct process *process = image->process;
	const uint64_t age_ns = recording_now_ns(recording) - process->start_ns;
	struct leak_search *search = g_new0(struct leak_search, 1);

	search->held_threads = image->exiting_threads ? g_array_ref(image->exiting_threads) : NULL;
	search->request = (struct scan_request){
		.memory = { .pid = process->pid,
			    .allocator = process->allocator,
			    .cancelled = &search->cancelled },
		.held_threads = search->held_threads,
		.wants_names = age_ns >= MIN_NAMED_AGE_NS && profile->has_stacks,
		.max_memory_bytes = max_memory_bytes,
	};
	known_heap_copy(recording, image, true, &search->heap, &search->request.memory);
	search->is_large = figure_or(process->memory.rss_bytes, UINT64_MAX) >= MIN_LARGE_HEAP_BYTES;
	search->deadline_ns = clock_now_ns() + MAX(LEAK_SEARCH_NS, profile->attached ? 0 : age_ns);
	search->sites = g_array_new(false, true, sizeof(struct site_result));
	search->strings = g_string_chunk_new(64);
	return search;
}

void leak_search_free(void *pointer)
{
	struct leak_search *search = pointer;

	if (!search)
		return;
	known_heap_clear(&search->heap);
	g_clear_pointer(&search->held_threads, g_array_unref);
	flat_clear(&search->unreached);
	g_array_unref(search->sites);
	g_string_chunk_free(search->strings);
	g_free(search);
}

static struct site_result *site_result(const struct leak_search *search, uint32_t site)
{
	if (site >= search->sites->len)
		g_array_set_size(search->sites, site + 1);
	return &g_array_index(search->sites, struct site_result, site);
}

static void name_holders(struct leak_search *search, const struct heap_scan *scan,
			 const struct flat_table *shares)
{
	FLAT_EACH(shares, const struct site_share, share) {
		struct site_result *site = site_result(search, share->key >> 32);
		const struct holder *root =
			&g_array_index(scan->holders, struct holder, (uint32_t)share->key);

		if (share->bytes <= site->holder_bytes)
			continue;
		site->holder_bytes = share->bytes;
		site->holder = g_string_chunk_insert_const(
			search->strings, scan_names_root_text(scan->names, root->root_name));
	}
}

static void sort_blocks(struct leak_search *search, const struct heap_scan *scan)
{
	/* The scan does not list a block that has been freed since, or that it could not parse. */
	const enum block_fate unlisted = scan->unparsed_bytes ? FATE_UNSURE : FATE_HELD;
	struct flat_table shares = { 0 };

	if (!search->heap.blocks || (!scan->blocks[FATE_LOST] && !scan->blocks[FATE_UNSURE] &&
				     !scan->names && !scan->unparsed_bytes))
		return;
	FOR_EACH(const struct known_block, block, search->heap.blocks) {
		const struct holder *holder = heap_scan_holder_at(scan, block->address);
		const enum block_fate fate = holder ? holder->fate : unlisted;

		if (fate != FATE_HELD)
			*FLAT_ENSURE(&search->unreached, struct unreached_block, block->address) =
				(struct unreached_block){ block->address, block->site, fate };
		else if (holder && holder->root >= FIRST_NAMED_HOLDER)
			FLAT_ENSURE(&shares, struct site_share,
				    (uint64_t)block->site << 32 | holder->root)
				->bytes += block->size;
	}
	name_holders(search, scan, &shares);
	flat_clear(&shares);
}

bool leak_search_perform(struct leak_search *search, uint64_t budget_ns)
{
	AUTO(heap_scan) *scan = NULL;

	if (search->has_result || search->cancelled)
		return true;
	search->request.memory.budget_ns = budget_ns;
	/* The target has grown since the trace began, perhaps in a cgroup that heaptap shares. */
	if (search->is_large)
		search->request.max_memory_bytes =
			MIN(search->request.max_memory_bytes, machine_free_bytes() / 2);
	search->request.memory.max_own_bytes =
		own_anonymous_bytes() + reading_room_bytes(search->request.max_memory_bytes);

	struct error *error = heap_scan_run(&search->request, &scan);

	if (error) {
		const int cause = error->errnum ?: EINVAL;

		error_log_debug(error);
		if (cause == ETIME && budget_ns && !search->cancelled)
			return false;
		if (cause != ETIME)
			search->failure = cause;
		return true;
	}
	sort_blocks(search, scan);
	known_heap_clear(&search->heap);
	heap_scan_totals(scan, &search->summary);
	if (scan->unparsed_bytes)
		search->summary.doubt = MAX(search->summary.doubt, SCAN_DOUBT_UNREAD);
	search->had_reader = scan->had_reader;
	search->has_result = true;
	return true;
}

void leak_search_limit(struct leak_search *search, bool at_once)
{
	const bool is_late = clock_now_ns() > search->deadline_ns;

	if (is_late && !search->failure)
		search->failure = ETIME;
	if (at_once || is_late)
		search->cancelled = true;
}

static void add_if_unreached(struct known_block block, uint64_t weight, void *context)
{
	struct leak_search *search = context;
	const struct unreached_block *found =
		FLAT_FIND(&search->unreached, struct unreached_block, block.address);

	if (!found || found->site != block.site)
		return;

	struct site_result *site = site_result(search, block.site);

	site->blocks[found->fate] += weight;
	site->bytes[found->fate] += weight * block.size;
	search->still_lost += found->fate == FATE_LOST;
}

static void doubt_lost_blocks(struct leak_search *search)
{
	struct scan_summary *summary = &search->summary;

	FOR_EACH(struct site_result, site, search->sites) {
		site->blocks[FATE_UNSURE] += site->blocks[FATE_LOST];
		site->bytes[FATE_UNSURE] += site->bytes[FATE_LOST];
		site->blocks[FATE_LOST] = site->bytes[FATE_LOST] = 0;
	}
	summary->unsure_blocks = figure_add(summary->unsure_blocks, summary->lost_blocks);
	summary->unsure_bytes = figure_add(summary->unsure_bytes, summary->lost_bytes);
	summary->lost_blocks = summary->lost_bytes = figure_of(0);
	summary->doubt = MAX(summary->doubt, SCAN_DOUBT_MOVING);
}

void leak_search_finish(struct leak_search *search, const struct image *image)
{
	search->is_finished = true;
	search->was_in_time = search->has_result;
	if (!search->was_in_time || !search->unreached.count)
		return;
	site_table_visit_live_blocks(image->sites, add_if_unreached, search);

	/*
	 * Without a reader the scan takes a block that was freed meanwhile for a lost one, and with
	 * it whatever the next block at that address points to.
	 */
	if (!search->had_reader && !search->summary.was_still &&
	    search->still_lost < figure_or_zero(search->summary.lost_blocks))
		doubt_lost_blocks(search);
	flat_clear(&search->unreached);
}

static void note_failure(const struct leak_search *search, struct profile *snapshot,
			 const struct process *process)
{
	if (search->failure && search->failure != ESRCH)
		notice_add(snapshot,
			   search->failure == ETIME    ? NOTICE_SEARCH_TOO_SLOW
			   : search->failure == ENOMEM ? NOTICE_SEARCH_TOO_LARGE
						       : NOTICE_SEARCH_FAILED,
			   process->name, 0);
}

static void apply_to_sites(const struct leak_search *search, struct profile *snapshot,
			   struct process *process)
{
	struct totals *totals = &process->totals;

	totals->lost_blocks = totals->lost_bytes = figure_of(0);
	for (guint i = 0; i < process->sites->len; i++) {
		const struct site_result result = i < search->sites->len
							  ? *site_result(search, i)
							  : (struct site_result){ 0 };
		struct site *site = &g_array_index(process->sites, struct site, i);

		site->lost_blocks = figure_of(result.blocks[FATE_LOST]);
		site->lost_bytes = figure_of(result.bytes[FATE_LOST]);
		site->unsure_blocks = figure_of(result.blocks[FATE_UNSURE]);
		site->unsure_bytes = figure_of(result.bytes[FATE_UNSURE]);
		site->holder = profile_string(snapshot, result.holder);
		totals->lost_blocks = figure_add(totals->lost_blocks, site->lost_blocks);
		totals->lost_bytes = figure_add(totals->lost_bytes, site->lost_bytes);
	}
	growth_add_lost_blocks(process);
}

void leak_search_apply(const struct leak_search *search, struct profile *snapshot,
		       struct process *process)
{
	struct scan_summary *summary = &process->scan;

	if (!search->is_finished)
		return;
	if (!search->was_in_time) {
		note_failure(search, snapshot, process);
		return;
	}

	GArray *kinds = summary->kinds, *holders = summary->holders;

	*summary = search->summary;
	summary->kinds = kinds;
	summary->holders = holders;

	/* A block whose allocation went unrecorded has no site and no requested size. */
	const bool knows_every_block = snapshot->has_stacks &&
				       !snapshot->losses[LOSS_RECORD_DROPPED] &&
				       !snapshot->losses[LOSS_TABLE_FULL];

	if (knows_every_block ||
	    (search->had_reader && !figure_or_zero(summary->lost_blocks) && !summary->doubt))
		apply_to_sites(search, snapshot, process);
}
