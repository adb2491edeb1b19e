#include "memory/scan/suspects.h"

#include "base/job.h"
#include "memory/scan/chunk_links.h"
#include "memory/scan/disguised.h"

/* How much of each kind of memory a search of SEARCH_NEARBY reads. */
#define MAX_NEARBY_BYTES (4 * MIB)
/* A thread inside malloc may hold only the address of the block's header. */
#define MAX_HEADER_BYTES 16
/* The kind of a word that lies in the heap. */
#define NO_ROOT ROOT_KIND_COUNT

struct suspect {
	uint32_t block; /* its number in the tree */
	uint32_t first_hash;
	_Atomic uint32_t hash; /* of its contents in this search */
	/* A bit for the hash of each address, outside held blocks, that pointed to it at first. */
	_Atomic uint32_t stale_places;
	bool has_first_hash;
	bool was_surely_in_use;
	uint8_t passes_with_chunk_address;
	atomic_bool has_chunk_address; /* in this search; see chunk_links.h */
	atomic_bool has_pointer;
	atomic_bool has_disguised_pointer;
};

struct suspects {
	struct holder_tree *tree;
	struct block_set *set;
	struct suspect *all; /* by their numbers in the set */
	struct disguise_filter filter;
	GArray *busy_pages; /* struct address_range: where pointers to suspects have turned up */
	GMutex busy_pages_lock;
	bool knows_stale_places;
	unsigned passes; /* over all of a running process */

	/* The search under way. */
	const struct heap_snapshot *snapshot;
	enum search_scope scope;
	const GArray *heap_ranges;
	_Atomic uint64_t unread_bytes;
};

struct suspects *suspects_new(const struct block_set *blocks, struct heap_graph *graph,
			      struct holder_tree *tree)
{
	const uint64_t count = holder_tree_unmarked(tree);

	/* There is room for their set, and for a later snapshot's. */
	if (!heap_graph_reserve(graph, 2 * blocks->own_bytes + count * sizeof(struct suspect)))
		return NULL;

	struct suspects *suspects = g_new0(struct suspects, 1);

	suspects->tree = tree;
	suspects->set = block_set_new();
	suspects->all = g_new(struct suspect, count);
	suspects->busy_pages = ranges_new();
	g_mutex_init(&suspects->busy_pages_lock);
	FOR_EACH_BLOCK(block, blocks) {
		if (holder_tree_is_marked(tree, block.number))
			continue;
		suspects->all[suspects->set->count] = (struct suspect){ .block = block.number };
		block_set_add(suspects->set, block.range.start,
			      block.range.end - block.range.start);
	}
	block_set_seal(suspects->set);
	disguise_filter_init(&suspects->filter, suspects->set);
	return suspects;
}

void suspects_free(struct suspects *suspects)
{
	if (!suspects)
		return;
	block_set_free(suspects->set);
	g_array_unref(suspects->busy_pages);
	g_mutex_clear(&suspects->busy_pages_lock);
	g_free(suspects->all);
	g_free(suspects);
}

/* NULL if the number is NO_BLOCK, or that of a suspect that has been cleared. */
static struct suspect *open_suspect(const struct suspects *suspects, uint32_t number)
{
	if (number == NO_BLOCK ||
	    holder_tree_is_marked(suspects->tree, suspects->all[number].block))
		return NULL;
	return &suspects->all[number];
}

/* Whether a pointer at this address of the heap keeps its block. */
static bool is_in_held_block(const struct suspects *suspects, uint64_t address)
{
	return block_set_find(suspects->snapshot->listing.blocks, address, NULL) != NO_BLOCK &&
	       !open_suspect(suspects, block_set_find(suspects->set, address, NULL));
}

/*
 * Free memory has stale pointers, but may also be a block that is newer than the listing. A pointer
 * that the first search did not see at this address has been written since, so the program has it.
 */
static bool is_newly_written(const struct suspects *suspects, struct suspect *suspect,
			     uint64_t address)
{
	const uint32_t place = 1U << (flat_hash(address) >> 59);

	if (!suspects->knows_stale_places) {
		suspect->stale_places |= place;
		return false;
	}
	return !(suspect->stale_places & place) &&
	       !ranges_contain(suspects->snapshot->listing.records, address);
}

/* A running thread of glibc's has the addresses of ever new chunks. */
static void note_in_root(const struct suspects *suspects, const struct pointer_stream *stream,
			 struct suspect *suspect, uint64_t pointer, enum root_kind kind)
{
	if (suspects->scope != SEARCH_STILL && kind != ROOT_STATIC &&
	    may_be_chunk_address(stream, pointer))
		suspect->has_chunk_address = true;
	else
		suspect->has_pointer = true;
}

/* Returns whether this is the first pointer found to the suspect. */
static bool note_in_heap(const struct suspects *suspects, const struct pointer_stream *stream,
			 struct suspect *suspect, struct found_pointer pointer)
{
	const uint64_t address = stream->window.start + pointer.word * WORD_BYTES;
	const bool is_running = suspects->scope != SEARCH_STILL;

	if (is_running && may_be_chunk_link(stream, pointer)) {
		/* The graph has no edge for such a word, so it counts in another suspect too. */
		if (block_set_find(suspects->snapshot->listing.blocks, address, NULL) != NO_BLOCK)
			suspect->has_chunk_address = true;
		return false;
	}
	return (is_in_held_block(suspects, address) ||
		(is_running && !may_be_chunk_address(stream, stream->words[pointer.word]) &&
		 is_newly_written(suspects, suspect, address))) &&
	       !atomic_exchange(&suspect->has_pointer, true);
}

static void note_disguised(struct suspects *suspects, uint64_t pointer)
{
	struct suspect *suspect =
		open_suspect(suspects, block_set_find(suspects->set, pointer, NULL));

	if (suspect)
		suspect->has_disguised_pointer = true;
}

static void note_disguised_in_root(G_GNUC_UNUSED uint64_t address, uint64_t pointer, void *suspects)
{
	note_disguised(suspects, pointer);
}

static void note_disguised_in_heap(uint64_t address, uint64_t pointer, void *suspects)
{
	if (is_in_held_block(suspects, address))
		note_disguised(suspects, pointer);
}

static void search_window(struct suspects *suspects, const struct pointer_stream *stream,
			  enum root_kind kind)
{
	const uint64_t page_bytes = stream->memory->pages.page_bytes;

	for (size_t i = 0; i < stream->pointer_count; i++) {
		const struct found_pointer pointer = stream->pointers[i];
		const uint64_t address = stream->window.start + pointer.word * WORD_BYTES;
		struct suspect *suspect = open_suspect(suspects, edge_block(pointer.edge));

		if (suspect && kind != NO_ROOT)
			note_in_root(suspects, stream, suspect, stream->words[pointer.word], kind);
		if (!suspect || kind != NO_ROOT ||
		    !note_in_heap(suspects, stream, suspect, pointer))
			continue;
		g_mutex_lock(&suspects->busy_pages_lock);
		ranges_add(suspects->busy_pages, round_down(address, page_bytes), page_bytes);
		g_mutex_unlock(&suspects->busy_pages_lock);
	}
	if (suspects->scope <= SEARCH_EVERYTHING)
		disguise_search(&suspects->filter, stream,
				kind != NO_ROOT ? note_disguised_in_root : note_disguised_in_heap,
				suspects);
}

static struct pointer_stream *stream_new(const struct suspects *suspects)
{
	return pointer_stream_new(suspects->snapshot->memory, suspects->set,
				  suspects->snapshot->roots.pointer_mask);
}

static void search_roots(struct suspects *suspects)
{
	g_autofree struct pointer_stream *stream = stream_new(suspects);
	uint64_t bytes[ROOT_KIND_COUNT] = { 0 };

	FOR_EACH(const struct root, root, suspects->snapshot->roots.all) {
		const uint64_t size = root->range.end - root->range.start;
		struct suspect *suspect = open_suspect(
			suspects,
			block_set_find(suspects->set, root->value & stream->pointer_mask, NULL));

		if (suspect)
			note_in_root(suspects, stream, suspect, root->value, root->kind);
		note_disguised(suspects, root->value % ADDRESS_LIMIT);
		if (suspects->scope == SEARCH_NEARBY && bytes[root->kind] + size > MAX_NEARBY_BYTES)
			continue;
		bytes[root->kind] += size;
		for (uint64_t at = root->range.start;
		     pointer_stream_load(stream, at, root->range.end); at = stream->window.end)
			search_window(suspects, stream, root->kind);
	}
	suspects->unread_bytes += stream->unread_bytes;
}

/* Adds the window's part of each suspect to its hash. Zeros add nothing, like absent pages. */
static void hash_window(struct suspects *suspects, const struct pointer_stream *stream,
			struct block_walk *block, bool *has_block)
{
	/* musl's header of a block may lie in the last word of the block before it. */
	const uint64_t shared_bytes =
		stream->memory->request.allocator == ALLOCATOR_MUSL ? WORD_BYTES : 0;

	for (; *has_block && block->range.start < stream->window.end;
	     *has_block = block_walk_next(block)) {
		const uint64_t end = MIN(block->range.end - shared_bytes, stream->window.end);
		uint32_t hash = 0;

		for (uint64_t at = MAX(block->range.start, stream->window.start); at < end;
		     at += WORD_BYTES) {
			const uint64_t word =
				stream->words[(at - stream->window.start) / WORD_BYTES];

			hash += word ? flat_hash(word + at * at) >> 32 : 0;
		}
		if (hash)
			suspects->all[block->number].hash += hash;
		if (block->range.end > stream->window.end)
			break;
	}
}

static void search_heap_part(unsigned part, void *context)
{
	struct suspects *suspects = context;
	g_autofree struct pointer_stream *stream = stream_new(suspects);
	const struct address_range bounds =
		block_set_part(suspects->snapshot->listing.blocks, part, PART_COUNT);
	struct block_walk block = block_walk_start(suspects->set, bounds.start);

	/* A suspect may reach in from the part before. */
	block.range = (struct address_range){ bounds.start,
					      block_set_end_from(suspects->set, bounds.start) };

	bool has_block = block.range.end > bounds.start || block_walk_next(&block);

	FOR_EACH(const struct address_range, range, suspects->heap_ranges)
		for (uint64_t at = MAX(range->start, bounds.start);
		     pointer_stream_load_listed(stream, at, MIN(range->end, bounds.end));
		     at = stream->window.end) {
			search_window(suspects, stream, NO_ROOT);
			hash_window(suspects, stream, &block, &has_block);
		}
	suspects->unread_bytes += stream->unread_bytes;
}

/* The busy pages and those of the open suspects, as far as the limit allows. */
static GArray *nearby_ranges(const struct suspects *suspects)
{
	const uint64_t page_bytes = suspects->snapshot->memory->pages.page_bytes;
	GArray *ranges = ranges_new();
	uint64_t bytes = 0, end = 0;

	g_array_append_vals(ranges, suspects->busy_pages->data,
			    MIN(suspects->busy_pages->len, MAX_NEARBY_BYTES / page_bytes));
	FOR_EACH_BLOCK(block, suspects->set) {
		const uint64_t start = MAX(end, round_down(block.range.start, page_bytes));
		const uint64_t size = round_up(block.range.end, page_bytes) - start;

		if (!open_suspect(suspects, block.number) || bytes + size > MAX_NEARBY_BYTES)
			continue;
		ranges_add(ranges, start, size);
		bytes += size;
		end = start + size;
	}
	ranges_merge(ranges);
	return ranges;
}

static GArray *heap_ranges(const struct suspects *suspects, enum search_scope scope)
{
	const struct heap_listing *listing = &suspects->snapshot->listing;

	if (scope == SEARCH_NEARBY)
		return nearby_ranges(suspects);

	GArray *ranges = g_array_copy(listing->blocks->extents);

	if (scope != SEARCH_STILL)
		g_array_append_vals(ranges, listing->heap->data, listing->heap->len);
	ranges_merge(ranges);
	return ranges;
}

static bool is_gone(const struct heap_listing *listing, struct address_range block)
{
	return block_set_size_at(listing->blocks, block.start) != block.end - block.start &&
	       !ranges_contain(listing->unparsed, block.start);
}

/* A block that is pointed to, or has been freed or written to, is not lost. */
static struct search_result clear_suspects(struct suspects *suspects)
{
	struct search_result result = { .unread_bytes = suspects->unread_bytes };
	const struct heap_listing *listing = &suspects->snapshot->listing;

	FOR_EACH_BLOCK(block, suspects->set) {
		const struct address_range *range =
			ranges_from(suspects->heap_ranges, block.range.start);
		const bool is_hashed =
			range && range->start <= block.range.start && block.range.end <= range->end;
		struct suspect *suspect = open_suspect(suspects, block.number);

		if (!suspect)
			continue;
		if (suspect->has_pointer || is_gone(listing, block.range) ||
		    (is_hashed && suspect->has_first_hash &&
		     suspect->hash != suspect->first_hash)) {
			holder_tree_add(suspects->tree, HOLDER_MOVING, suspect->block);
			result.cleared++;
			result.pointed_to += suspect->has_pointer;
		}
		if (is_hashed) {
			suspect->first_hash = suspect->hash;
			suspect->has_first_hash = true;
		}
		atomic_store_explicit(&suspect->hash, 0, memory_order_relaxed);
		suspect->was_surely_in_use |=
			!ranges_contain(listing->doubtful, block.range.start) &&
			!ranges_contain(listing->unparsed, block.range.start);
		suspect->passes_with_chunk_address +=
			suspect->has_chunk_address && suspects->scope != SEARCH_NEARBY;
		atomic_store_explicit(&suspect->has_chunk_address, false, memory_order_relaxed);
	}
	holder_tree_mark(suspects->tree);
	return result;
}

static void note_headers_in_registers(struct suspects *suspects)
{
	FOR_EACH(const struct thread_sample, thread, suspects->snapshot->threads)
		for (uint32_t i = 0; thread->may_be_in_allocator && i < thread->word_count; i++)
			note_disguised(suspects, thread->words[i] + MAX_HEADER_BYTES);
}

struct search_result suspects_search(struct suspects *suspects,
				     const struct heap_snapshot *snapshot, enum search_scope scope)
{
	const struct block_set *blocks = snapshot->listing.blocks;

	suspects->snapshot = snapshot;

	g_autoptr(GArray) ranges = heap_ranges(suspects, scope);

	suspects->scope = scope;
	suspects->heap_ranges = ranges;
	suspects->unread_bytes = 0;
	search_roots(suspects);
	note_headers_in_registers(suspects);
	job_run_parts(PART_COUNT, scope != SEARCH_NEARBY && blocks->bytes >= MIN_THREADED_BYTES,
		      search_heap_part, suspects);
	suspects->knows_stale_places |= scope == SEARCH_EVERYTHING;
	suspects->passes += scope == SEARCH_EVERYTHING || scope == SEARCH_AGAIN;
	return clear_suspects(suspects);
}

static enum scan_doubt doubt_about(const struct suspects *suspects, const struct suspect *suspect)
{
	if (!suspect->was_surely_in_use)
		return SCAN_DOUBT_CACHED;
	/* A pointer of the program's shows in most passes, even if it moves. */
	if (suspect->has_disguised_pointer ||
	    2 * suspect->passes_with_chunk_address > suspects->passes)
		return SCAN_DOUBT_DISGUISED;
	return SCAN_DOUBT_NONE;
}

enum scan_doubt suspects_mark_unsure(struct suspects *suspects)
{
	enum scan_doubt doubt = SCAN_DOUBT_NONE;

	for (uint32_t number = 0; number < suspects->set->count; number++) {
		const struct suspect *suspect = open_suspect(suspects, number);
		const enum scan_doubt own =
			suspect ? doubt_about(suspects, suspect) : SCAN_DOUBT_NONE;

		if (!own)
			continue;
		doubt = MAX(doubt, own);
		holder_tree_add(suspects->tree, HOLDER_UNSURE, suspect->block);
	}
	holder_tree_mark(suspects->tree);
	return doubt;
}
