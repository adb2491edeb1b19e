/* glibc keeps no list of its mmapped chunks, so they are found by their headers. */
#include "memory/glibc.h"

#include "memory/word_cache.h"

struct search {
	struct survey *survey;
	const struct glibc_state *glibc;
	uint64_t chunks;
	uint64_t bytes;
	uint64_t wanted_bytes;
};

static bool is_complete(const struct search *search)
{
	return search->chunks >= search->glibc->mmapped_chunks &&
	       search->bytes >= search->wanted_bytes;
}

/* The size of the mapping, if a chunk's header lies at this offset in it; else 0. */
static uint64_t mapping_size(const struct search *search, struct word_pair header, uint64_t offset)
{
	const uint64_t page_bytes = search->survey->pages.page_bytes;
	const uint64_t stated = offset + (header.second & ~CHUNK_FLAGS);
	const uint64_t size = round_up(stated, page_bytes);

	/* From 2.43 the size leaves out a header, and the offset's low bit marks huge pages. */
	if ((header.second & CHUNK_FLAGS) != IS_MMAPPED ||
	    (header.first & ~UINT64_C(1)) != offset ||
	    (size != stated && size != stated + CHUNK_HEADER_BYTES))
		return 0;
	return size <= search->glibc->mmapped_bytes ? size : 0;
}

/* An aligned block has a second header just before it, and realloc() updates only that one. */
static uint64_t size_at(const struct search *search, uint64_t address)
{
	struct word_pair line[CACHE_LINE_BYTES / sizeof(struct word_pair)];

	if (!survey_read(search->survey, address, line, sizeof(line[0])) ||
	    (line[0].second & CHUNK_FLAGS) != IS_MMAPPED || line[0].first > 1 ||
	    !survey_read(search->survey, address, line, sizeof(line)))
		return 0;
	for (size_t alignment = 2 * MIN_CHUNK_BYTES; alignment <= sizeof(line); alignment *= 2) {
		const size_t offset = alignment - CHUNK_HEADER_BYTES;
		const uint64_t size = mapping_size(search, line[offset / sizeof(line[0])], offset);

		if (size)
			return size;
	}
	return mapping_size(search, line[0], 0);
}

/* Claims the chunk at an address, if there is one, and those that follow it without a gap. */
static void claim_from(struct search *search, uint64_t address)
{
	struct page_table *pages = &search->survey->pages;

	while (!is_complete(search)) {
		const struct page *page = page_table_find(pages, address);
		const uint64_t size =
			page && page->use == USE_UNKNOWN ? size_at(search, address) : 0;

		if (!size || !smaps_find(&search->survey->smaps, address + size - 1))
			return;
		page_table_claim(pages, (struct address_range){ address, address + size },
				 USE_HEAP);
		search->chunks++;
		search->bytes += size;
		address += size;
	}
}

uint64_t glibc_claim_mmapped_chunks(struct survey *survey, const struct glibc_state *glibc)
{
	const struct page_table *pages = &survey->pages;
	/* In 2.43, each realloc() of such a block adds a header too many to glibc's count. */
	struct search search = { .survey = survey,
				 .glibc = glibc,
				 .wanted_bytes =
					 round_down(glibc->mmapped_bytes, pages->page_bytes) };

	/* Most start a mapping or follow an untouched page, which spares a look at every page. */
	for (size_t i = 0; i < pages->run_count && !is_complete(&search); i++)
		claim_from(&search, pages->runs[i].range.start);
	FOR_EACH_PAGE(walk, pages, ((struct address_range){ 0, UINT64_MAX })) {
		if (is_complete(&search) || survey->has_stopped)
			break;
		if (walk.page->use == USE_UNKNOWN)
			claim_from(&search, walk.address);
	}
	if (!glibc->has_parameters)
		return UINT64_MAX;
	return MAX(search.bytes, search.wanted_bytes) - MIN(search.bytes, search.wanted_bytes);
}
