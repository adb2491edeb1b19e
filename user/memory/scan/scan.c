#include "memory/scan/scan.h"

#include <errno.h>

#include "base/clock.h"
#include "memory/scan/python/variables.h"
#include "memory/scan/runtimes.h"
#include "memory/scan/suspects.h"

/*
 * A pointer that moves back and forth escapes one pass with a chance of up to a quarter, and a
 * search makes two passes. So suspects are lost only after several searches in a row have cleared
 * none: more once a pointer has been seen to move, and more still while searches are quick.
 */
#define MIN_CLEAN_SEARCHES 2
#define CLEAN_SEARCHES_AFTER_MOVE 4
#define CLEAN_QUICK_SEARCHES 12
#define QUICK_SEARCHES_NS (200 * NS_PER_MS)
#define MAX_SEARCHES 64
#define MAX_NEARBY_SEARCHES 8

struct scanner {
	const struct scan_request *request;
	uint64_t deadline_ns;
	struct thread_reader *threads;
	struct heap_snapshot first;
	struct heap_scan *scan;
};

static void raise_doubt(struct heap_scan *scan, enum scan_doubt doubt)
{
	scan->doubt = MAX(scan->doubt, doubt);
}

static struct error *check_limits(const struct scanner *scanner,
				  const struct heap_snapshot *snapshot)
{
	TRY(heap_snapshot_check(snapshot));
	if (!scanner->scan->graph->is_over_limit)
		return NULL;
	return error_errno(ENOMEM, "a scan of %s blocks needs more than %s",
			   format_count(scanner->scan->block_set->count).text,
			   format_size(scanner->request->max_memory_bytes).text);
}

/* The holder for a word of a root. *until is where that holder stops being right. */
static uint32_t root_holder(struct heap_scan *scan, const struct root *root, uint64_t address,
			    uint32_t edge, uint64_t *until)
{
	const struct block_type type = heap_graph_type_of(scan->graph, edge_block(edge));
	const uint64_t kind =
		(type.shape == SHAPE_STRUCT ? type.size : type.class) << 8 | type.shape;

	*until = UINT64_MAX;
	return scan->names ? holder_tree_root(scan->tree, scan_names_root(scan->names, root,
									  address, kind, until))
			   : HOLDER_UNNAMED;
}

static void add_root(struct heap_scan *scan, struct pointer_stream *stream, const struct root *root)
{
	const uint32_t edge = pointer_stream_resolve(stream, root->value);
	/* A stack's outer frames go first, since the inner ones often have stale copies. */
	const bool is_backwards = root->kind == ROOT_STACK;
	uint32_t holder = NO_HOLDER;
	uint64_t until = 0;

	if (edge != NO_BLOCK)
		holder_tree_add(scan->tree, root_holder(scan, root, 0, edge, &until), edge);
	for (uint64_t at = root->range.start; pointer_stream_load(stream, at, root->range.end);
	     at = stream->window.end)
		for (size_t i = 0; i < stream->pointer_count; i++) {
			const struct found_pointer pointer =
				stream->pointers[is_backwards ? stream->pointer_count - 1 - i : i];
			const uint64_t address = at + pointer.word * WORD_BYTES;

			if (holder_tree_is_marked(scan->tree, edge_block(pointer.edge)))
				continue;
			if (address >= until || is_backwards)
				holder = root_holder(scan, root, address, pointer.edge, &until);
			holder_tree_add(scan->tree, holder, pointer.edge);
		}
}

static struct error *mark_from_roots(struct scanner *scanner)
{
	struct heap_snapshot *first = &scanner->first;
	struct heap_scan *scan = scanner->scan;
	g_autofree struct pointer_stream *stream =
		pointer_stream_new(first->memory, scan->block_set, first->roots.pointer_mask);
	const bool names_python = first->python && scan->names;

	first->has_run = !thread_reader_was_still(scanner->threads);
	scan->graph = heap_graph_read(first, scan->names, scanner->request->max_memory_bytes);
	TRY(check_limits(scanner, first));
	scan->tree = holder_tree_new(scan->graph);
	if (names_python)
		python_variables_mark(first, scan->graph, scan->names, scan->tree);
	for (enum root_kind kind = 0; kind < ROOT_KIND_COUNT; kind++) {
		FOR_EACH(const struct root, root, first->roots.all)
			if (root->kind == kind)
				add_root(scan, stream, root);
		holder_tree_mark_by_starts(scan->tree);
	}
	holder_tree_mark(scan->tree);
	/* The graph lacks the links by which the collector keeps these. */
	if (names_python)
		holder_tree_mark_rest(
			scan->tree,
			holder_tree_root(
				scan->tree,
				scan_names_add_root(scan->names,
						    g_strdup("Python's garbage collector"))),
			UNMARKED_COLLECTED);
	return check_limits(scanner, first);
}

static void note_gaps(struct heap_scan *scan, const struct heap_snapshot *snapshot)
{
	if (snapshot->roots.unread_bytes || snapshot->memory->met_swap)
		raise_doubt(scan, SCAN_DOUBT_UNREAD);
}

/* Two passes over everything, then quick ones over where pointers move most. */
static struct search_result search_running(struct scanner *scanner, struct suspects *suspects,
					   struct heap_snapshot *snapshot)
{
	const uint64_t start_ns = clock_now_ns();
	struct search_result found = suspects_search(suspects, snapshot, SEARCH_EVERYTHING);
	const uint64_t end_ns = clock_now_ns() + (clock_now_ns() - start_ns) * 5 / 4;

	for (int i = 0; i <= MAX_NEARBY_SEARCHES && holder_tree_unmarked(scanner->scan->tree) &&
			(i < 2 || clock_now_ns() < end_ns);
	     i++) {
		heap_snapshot_renew_roots(snapshot, scanner->threads);

		const struct search_result more =
			suspects_search(suspects, snapshot, i ? SEARCH_NEARBY : SEARCH_AGAIN);

		found.cleared += more.cleared;
		found.pointed_to += more.pointed_to;
	}
	return found;
}

static struct error *search_until_steady(struct scanner *scanner, struct suspects *suspects)
{
	__attribute__((cleanup(heap_snapshot_clear))) struct heap_snapshot snapshot = { 0 };
	struct heap_scan *scan = scanner->scan;
	uint64_t clean_since_ns = clock_now_ns();
	int clean = 0, with_registers = 0, needed = MIN_CLEAN_SEARCHES;

	for (int i = 0; i < MAX_SEARCHES && holder_tree_unmarked(scan->tree); i++) {
		TRY(heap_snapshot_take(&scanner->first.memory->request, scanner->deadline_ns,
				       scanner->threads, &snapshot));
		with_registers += !snapshot.roots.lacks_registers;

		const struct search_result found = search_running(scanner, suspects, &snapshot);

		TRY(check_limits(scanner, &snapshot));
		note_gaps(scan, &snapshot);
		needed = found.pointed_to ? CLEAN_SEARCHES_AFTER_MOVE : needed;
		clean = found.cleared ? 0 : clean + 1;
		clean_since_ns = found.cleared ? clock_now_ns() : clean_since_ns;
		if (clean >= CLEAN_QUICK_SEARCHES ||
		    (clean >= needed && clock_now_ns() - clean_since_ns >= QUICK_SEARCHES_NS)) {
			raise_doubt(scan, with_registers ? SCAN_DOUBT_NONE : SCAN_DOUBT_REGISTERS);
			return NULL;
		}
	}
	raise_doubt(scan, SCAN_DOUBT_MOVING);
	return NULL;
}

/* Decides between lost and unsure for the blocks that no root led to. */
static struct error *settle_unmarked(struct scanner *scanner)
{
	struct heap_snapshot *first = &scanner->first;
	struct heap_scan *scan = scanner->scan;
	AUTO(suspects) *suspects = suspects_new(scan->block_set, scan->graph, scan->tree);

	TRY(check_limits(scanner, first));
	if (scan->was_still) {
		const struct search_result found = suspects_search(suspects, first, SEARCH_STILL);

		TRY(check_limits(scanner, first));
		scan->was_still = thread_reader_was_still(scanner->threads);
		if (scan->was_still && found.unread_bytes)
			raise_doubt(scan, SCAN_DOUBT_UNREAD);
		if (scan->was_still && first->roots.lacks_registers)
			raise_doubt(scan, SCAN_DOUBT_REGISTERS);
	}
	if (!scan->was_still)
		TRY(search_until_steady(scanner, suspects));
	note_gaps(scan, first);
	if (!scan->doubt)
		scan->doubt = suspects_mark_unsure(suspects);
	return NULL;
}

static void add_up(struct heap_scan *scan)
{
	scan->holders = holder_tree_holders(scan->tree);
	FOR_EACH(const struct holder, holder, scan->holders) {
		scan->blocks[holder->fate] += holder->blocks;
		scan->bytes[holder->fate] += holder->bytes;
		histogram_merge(&scan->sizes, &holder->sizes);
	}
	if (!scan->blocks[FATE_UNSURE])
		scan->doubt = SCAN_DOUBT_NONE;
}

static struct error *run_scanner(struct scanner *scanner)
{
	const struct scan_request *request = scanner->request;
	struct heap_snapshot *first = &scanner->first;
	struct heap_scan *scan = scanner->scan;

	TRY(thread_reader_new(&request->memory, request->stops, request->held_threads,
			      &scanner->threads));
	TRY(heap_snapshot_take(&request->memory, scanner->deadline_ns, scanner->threads, first));
	scan->status = first->memory->status;
	scan->allocator = first->memory->request.allocator;
	scan->block_set = first->listing.blocks;
	scan->had_reader = first->had_reader;
	FOR_EACH(const struct address_range, range, first->listing.unparsed)
		scan->unparsed_bytes += range->end - range->start;
	if (request->wants_names)
		scan->names =
			scan_names_new(first->memory, first->threads, request->symbol_folders);
	TRY(mark_from_roots(scanner));
	scan->was_still = !first->has_run && thread_reader_was_still(scanner->threads);
	if (holder_tree_unmarked(scan->tree) &&
	    (scan->runtime = runtime_that_hides_pointers(first->memory)))
		scan->doubt = SCAN_DOUBT_RUNTIME;
	else if (holder_tree_unmarked(scan->tree))
		TRY(settle_unmarked(scanner));
	/* A stopped process need not wait for the rest. */
	g_clear_pointer(&scanner->threads, thread_reader_free);
	holder_tree_mark_rest(scan->tree,
			      scan->doubt > SCAN_DOUBT_CACHED ? HOLDER_UNSURE : HOLDER_LOST,
			      UNMARKED_ALL);
	if (scan->graph->is_over_limit)
		return check_limits(scanner, first);
	add_up(scan);
	return NULL;
}

struct error *heap_scan_run(const struct scan_request *request, struct heap_scan **out)
{
	const uint64_t budget_ns = request->memory.budget_ns;
	AUTO(heap_scan) *scan = g_new0(struct heap_scan, 1);
	struct scanner scanner = {
		.request = request,
		.deadline_ns = budget_ns ? clock_read_ns(CLOCK_THREAD_CPUTIME_ID) + budget_ns : 0,
		.scan = scan,
	};
	struct error *error = run_scanner(&scanner);

	thread_reader_free(scanner.threads);
	/* The scan keeps the blocks, for heap_scan_holder_at(). */
	if (scan->block_set)
		scanner.first.listing.blocks = NULL;
	heap_snapshot_clear(&scanner.first);
	if (!error)
		*out = g_steal_pointer(&scan);
	return error;
}

void heap_scan_free(struct heap_scan *scan)
{
	if (!scan)
		return;
	holder_tree_free(scan->tree);
	heap_graph_free(scan->graph);
	block_set_free(scan->block_set);
	scan_names_free(scan->names);
	histogram_clear(&scan->sizes);
	g_free(scan);
}

const struct holder *heap_scan_holder_at(const struct heap_scan *scan, uint64_t address)
{
	const uint32_t block = block_set_find(scan->block_set, address, NULL);

	return block == NO_BLOCK ? NULL
				 : &g_array_index(scan->holders, struct holder,
						  holder_tree_holder_of(scan->tree, block));
}
