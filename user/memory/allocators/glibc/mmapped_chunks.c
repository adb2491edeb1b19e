/* glibc keeps no list of its mmapped chunks, so they are found by their headers. */
#include "memory/allocators/glibc/mmapped_chunks.h"

#include "memory/word_cache.h"

struct chunk_search {
	struct process_memory *memory;
	const struct glibc_state *glibc;
	struct heap_listing *listing; /* or NULL */
	uint64_t chunks;
	uint64_t bytes;
	uint64_t wanted_bytes;
};

static bool is_complete(const struct chunk_search *search)
{
	return search->chunks >= search->glibc->mmapped_chunks &&
	       search->bytes >= search->wanted_bytes;
}

/* The size of the mapping, if a chunk's header lies at this offset in it; else 0. */
static uint64_t mapping_size(const struct chunk_search *search, struct word_pair header,
			     uint64_t offset)
{
	const uint64_t page_bytes = search->memory->pages.page_bytes;
	const uint64_t stated = offset + (header.second & ~CHUNK_FLAGS);
	const uint64_t size = round_up(stated, page_bytes);

	/* From 2.43 the size leaves out a header, and the offset's low bit marks huge pages. */
	if ((header.second & CHUNK_FLAGS) != IS_MMAPPED ||
	    (header.first & ~UINT64_C(1)) != offset ||
	    (size != stated && size != stated + CHUNK_HEADER_BYTES))
		return 0;
	return size <= search->glibc->mmapped_bytes ? size : 0;
}

struct mmapped_chunk {
	uint64_t mapping_bytes; /* 0 if there is no chunk */
	uint64_t offset;	/* of the header */
	uint64_t stated_bytes;
};

static struct mmapped_chunk chunk_of(const struct chunk_search *search, struct word_pair header,
				     uint64_t offset)
{
	return (struct mmapped_chunk){ mapping_size(search, header, offset), offset,
				       header.second & ~CHUNK_FLAGS };
}

/* The header of a block that starts at `block`, in the mapping at `start`. */
static struct mmapped_chunk chunk_before(const struct chunk_search *search, uint64_t start,
					 uint64_t block)
{
	struct word_pair header = { 0 };

	if (page_table_find(&search->memory->pages, block - sizeof(header)))
		process_memory_read(search->memory, block - sizeof(header), &header,
				    sizeof(header));
	return chunk_of(search, header, block - sizeof(header) - start);
}

/* For an alignment beyond the first line, the header ends the next page that has been touched. */
static struct mmapped_chunk far_aligned_chunk(const struct chunk_search *search,
					      struct address_range mapping)
{
	const struct page_table *pages = &search->memory->pages;
	const struct page_walk next = page_walk_start(
		pages, (struct address_range){ mapping.start + pages->page_bytes, mapping.end });
	struct mmapped_chunk chunk = { 0 };

	if (next.page)
		chunk = chunk_before(search, mapping.start, next.address + pages->page_bytes);
	/* A huge page makes untouched pages resident too. */
	for (uint64_t alignment = 2 * CACHE_LINE_BYTES;
	     !chunk.mapping_bytes && alignment < mapping.end - mapping.start; alignment *= 2)
		chunk = chunk_before(search, mapping.start, round_up(mapping.start + 1, alignment));
	return chunk;
}

/* An aligned block has a second header just before it, and realloc() updates only that one. */
static struct mmapped_chunk chunk_at(const struct chunk_search *search, uint64_t address)
{
	struct word_pair line[CACHE_LINE_BYTES / sizeof(struct word_pair)];

	if (!process_memory_read(search->memory, address, line, sizeof(line[0])) ||
	    (line[0].second & CHUNK_FLAGS) != IS_MMAPPED || line[0].first > 1 ||
	    !process_memory_read(search->memory, address, line, sizeof(line)))
		return (struct mmapped_chunk){ 0 };

	const struct mmapped_chunk plain = chunk_of(search, line[0], 0);
	size_t used = 1;

	/* Nothing is ever written between the two headers. */
	while (used < G_N_ELEMENTS(line) && !line[used].first && !line[used].second)
		used++;

	const uint64_t end = address + MIN(plain.stated_bytes, ADDRESS_LIMIT);
	const struct mmapped_chunk aligned =
		used < G_N_ELEMENTS(line)
			? chunk_of(search, line[used], used * sizeof(*line))
			: far_aligned_chunk(search, (struct address_range){ address, end });

	return aligned.mapping_bytes ? aligned : plain;
}

static void list_chunk(struct heap_listing *listing, uint64_t address, struct mmapped_chunk chunk)
{
	/* From 2.43, a block has the use of a word beyond its chunk, as in an arena. */
	const bool has_spare_word = chunk.offset + chunk.stated_bytes < chunk.mapping_bytes;

	if (chunk.stated_bytes >= MIN_CHUNK_BYTES &&
	    block_set_add(listing->blocks, address + chunk.offset + CHUNK_HEADER_BYTES,
			  chunk.stated_bytes - CHUNK_HEADER_BYTES + has_spare_word * WORD_BYTES))
		ranges_add(listing->heap, address, chunk.mapping_bytes);
}

static void claim_page(struct resident_page *page)
{
	if (page->use == USE_UNKNOWN)
		*page = (struct resident_page){ .use = USE_HEAP, .is_in_mmapped_chunk = true };
}

/* Claims the chunk at an address, if there is one, and those that follow it without a gap. */
static void claim_from(struct chunk_search *search, uint64_t address)
{
	struct page_table *pages = &search->memory->pages;

	while (!is_complete(search)) {
		const struct resident_page *page = page_table_find(pages, address);

		if (!page || page->use != USE_UNKNOWN)
			return;

		const struct mmapped_chunk chunk = chunk_at(search, address);
		const uint64_t size = chunk.mapping_bytes;

		if (!size || !smaps_find(&search->memory->smaps, address + size - 1))
			return;
		FOR_EACH_PAGE(walk, pages, ((struct address_range){ address, address + size }))
			claim_page(walk.page);
		if (search->listing)
			list_chunk(search->listing, address, chunk);
		search->chunks++;
		search->bytes += size;
		address += size;
	}
}

/* Returns by how many bytes they differ from glibc's count, or UINT64_MAX if that is not known. */
static uint64_t claim_chunks(struct process_memory *memory, const struct glibc_state *glibc,
			     struct heap_listing *listing)
{
	const struct page_table *pages = &memory->pages;
	/* In 2.43, each realloc() of such a block adds a header too many to glibc's bytes. */
	const bool trusts_bytes = glibc->head_bytes == sizeof(struct arena_head);
	struct chunk_search search = { .memory = memory,
				       .glibc = glibc,
				       .listing = listing,
				       .wanted_bytes = trusts_bytes ? glibc->mmapped_bytes : 0 };

	/* Most start a mapping or follow an untouched page, which spares a look at every page. */
	for (size_t i = 0; i < pages->run_count && !is_complete(&search); i++)
		claim_from(&search, pages->runs[i].range.start);
	FOR_EACH_PAGE(walk, pages, ALL_ADDRESSES) {
		if (is_complete(&search) || memory->has_stopped)
			break;
		if (walk.page->use == USE_UNKNOWN)
			claim_from(&search, walk.address);
	}
	if (!glibc->has_parameters)
		return UINT64_MAX;
	if (!trusts_bytes && is_complete(&search))
		return 0;
	return MAX(search.bytes, glibc->mmapped_bytes) - MIN(search.bytes, glibc->mmapped_bytes);
}

/* What was unclaimed at first, and later is gone or in a chunk, was in one that has been freed. */
static void claim_freed_chunks(struct process_memory *first, const struct process_memory *later)
{
	FOR_EACH_PAGE(walk, &first->pages, ALL_ADDRESSES) {
		if (walk.page->use != USE_UNKNOWN)
			continue;

		const struct resident_page *page = page_table_find(&later->pages, walk.address);

		if (!page || page->is_in_mmapped_chunk)
			claim_page(walk.page);
	}
}

/*
 * Chunks that come and go leave pages with no header, as a direct mapping has; but that is still
 * there at a second look. Returns whether they do come and go.
 */
static bool look_again(struct process_memory *first, const struct glibc_state *glibc,
		       uint64_t missing_bytes)
{
	AUTO(process_memory) *later = NULL;
	struct glibc_state now;

	if (failed(process_memory_open(&first->request, first->deadline_ns, &later)) ||
	    !glibc_find_state(later, &now))
		return false;
	g_array_unref(now.arenas);
	FOR_EACH_PAGE(walk, &later->pages, ALL_ADDRESSES) {
		const struct resident_page *known = page_table_find(&first->pages, walk.address);

		if (known && !known->is_in_mmapped_chunk)
			walk.page->use = known->use;
	}

	const bool has_changed = claim_chunks(later, &now, NULL) != missing_bytes ||
				 now.mmapped_bytes != glibc->mmapped_bytes;

	first->has_stopped |= later->has_stopped;
	if (has_changed)
		claim_freed_chunks(first, later);
	return has_changed;
}

static bool has_rss_moved(const struct process_memory *memory)
{
	struct process_status now;

	return !failed(process_read_status(memory->request.pid, &now)) &&
	       now.rss_bytes != memory->status.rss_bytes;
}

enum heap_obstacle glibc_claim_mmapped_chunks(struct process_memory *memory,
					      const struct glibc_state *glibc, bool *is_exact)
{
	const uint64_t missing_bytes = claim_chunks(memory, glibc, NULL);
	const bool may_churn = glibc->has_parameters && glibc->has_mmapped &&
			       (missing_bytes || has_rss_moved(memory));
	const bool churns = may_churn &&
			    process_memory_is_too_doubtful(
				    memory, page_table_bytes(&memory->pages, USE_UNKNOWN)) &&
			    look_again(memory, glibc, missing_bytes);

	*is_exact &= !missing_bytes && !churns;
	/* A block whose header is in swap or damaged would pass for a direct mapping. */
	if (!missing_bytes ||
	    !process_memory_is_too_doubtful(
		    memory, MIN(missing_bytes, page_table_bytes(&memory->pages, USE_UNKNOWN))))
		return HEAP_OBSTACLE_NONE;
	if (memory->smaps.total.swap_bytes)
		return HEAP_OBSTACLE_SWAPPED;
	return churns ? HEAP_OBSTACLE_NONE : HEAP_OBSTACLE_UNSTEADY;
}

bool glibc_list_mmapped_chunks(struct process_memory *memory, const struct glibc_state *glibc,
			       struct heap_listing *listing)
{
	return !claim_chunks(memory, glibc, listing);
}
