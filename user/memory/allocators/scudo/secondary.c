/* scudo's secondary allocator maps each large block. It lists those in use, and caches some. */
#include "memory/allocators/scudo/scudo.h"
#include "memory/allocators/word_search.h"

/* From the last region's record, past the cache's entries, to the list. */
#define MAX_RECORD_BYTES (48 * KIB)
#define ATTEMPTS 8

struct large_header {
	uint64_t previous;
	uint64_t next;
	uint64_t start; /* of the part between the guard pages */
	uint64_t bytes;
	uint64_t map_start;
	uint64_t map_bytes;
};

struct secondary_search {
	struct scudo_reading *reading;
	uint64_t end; /* of the last record that was found */
	bool has_list;
};

/* On arm64, the links have a tag in their top byte. */
static uint64_t untagged(uint64_t pointer)
{
	return pointer % ADDRESS_LIMIT;
}

static bool read_large_header(struct process_memory *memory, uint64_t address,
			      struct large_header *header)
{
	return address && address % CHUNK_HEADER_BYTES == 0 &&
	       process_memory_read(memory, address, header, sizeof(*header)) &&
	       header->map_bytes < ADDRESS_LIMIT && header->bytes < header->map_bytes &&
	       header->start % memory->pages.page_bytes == 0 &&
	       address - header->start < header->bytes && header->map_start < header->start &&
	       header->start + header->bytes <= header->map_start + header->map_bytes;
}

static void list_large_block(struct scudo_reading *reading, uint64_t address,
			     const struct large_header *large)
{
	struct process_memory *memory = reading->memory;
	struct heap_listing *listing = reading->listing;
	const uint64_t end = large->start + large->bytes;
	uint64_t place = address + sizeof(*large);

	/* Some versions pad the header. */
	if (!process_memory_word(memory, place))
		place += CHUNK_HEADER_BYTES;
	place += chunk_header_offset(process_memory_word(memory, place));

	const union chunk_header header = { process_memory_word(memory, place) };
	const uint64_t chunk = place + CHUNK_HEADER_BYTES;

	if (!header.word || header.class_id || chunk + header.size > end ||
	    !smaps_find(&memory->smaps, end - 1)) {
		ranges_add(listing->unparsed, large->start, large->bytes);
		return;
	}
	ranges_add(listing->heap, large->start, large->bytes);
	if (header.state == CHUNK_ALLOCATED &&
	    block_set_add(listing->blocks, chunk, end - chunk - header.size))
		reading->secondary_bytes += large->bytes;
}

/* Each block must point back to the one before, which also rules out a cycle. */
static bool follow_list(struct scudo_reading *reading, uint64_t list_address)
{
	uint64_t address =
		untagged(process_memory_word(reading->memory, list_address + WORD_BYTES));
	struct large_header header;

	for (uint64_t previous = 0; address; previous = address, address = untagged(header.next)) {
		if (!read_large_header(reading->memory, address, &header) ||
		    untagged(header.previous) != previous)
			return false;
		list_large_block(reading, address, &header);
	}
	return true;
}

/* A list has its length, its first block and its last. */
static bool is_list(struct process_memory *memory, const uint64_t *words)
{
	struct large_header header;

	return words[0] && words[0] <= UINT32_MAX && words[1] && words[2] &&
	       (read_large_header(memory, untagged(words[1]), &header) ||
		read_large_header(memory, untagged(words[2]), &header));
}

/* An entry starts with the bounds of a block's mapping, and has those of its guards later on. */
static bool is_cache_entry(const struct process_memory *memory, const uint64_t *words)
{
	const struct area *area = words[0] ? smaps_find(&memory->smaps, words[0]) : NULL;

	if (!area || area->mapping.inode || area->mapping.start != words[0] ||
	    area->mapping.end != words[0] + words[1])
		return false;
	for (size_t i = 2; i < 5; i++) {
		if (words[i] < words[0] && words[i + 1] < ADDRESS_LIMIT &&
		    words[i] + words[i + 1] > area->mapping.end && words[i + 1] < words[i])
			return true;
	}
	return false;
}

static void try_record(void *context, uint64_t address, const uint64_t *words)
{
	struct secondary_search *search = context;
	struct scudo_reading *reading = search->reading;
	bool is_whole = false;

	if (search->has_list)
		return;
	if (is_cache_entry(reading->memory, words)) {
		ranges_add(reading->listing->heap, words[0], words[1]);
		search->end = address + 3 * WORD_BYTES;
	} else if (is_list(reading->memory, words)) {
		for (int i = 0; i < ATTEMPTS && !is_whole; i++)
			is_whole = follow_list(reading, address);
		/* A block that was missed counts as any other mapping, whose pointers keep blocks.
		 */
		reading->listing->is_exact &= is_whole;
		search->end = address + 3 * WORD_BYTES;
		search->has_list = true;
	}
}

uint64_t scudo_list_secondary(struct scudo_reading *reading, uint64_t primary_end)
{
	struct secondary_search search = { reading, primary_end, false };

	word_search(reading->memory,
		    (struct address_range){ primary_end, primary_end + MAX_RECORD_BYTES },
		    try_record, &search);
	return search.end;
}
