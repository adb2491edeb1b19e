/*
 * scudo's primary allocator has a region for each size class. Every chunk's header says whether it
 * is in use, so no cache or free list is read. The headers also tell the size of a region's blocks,
 * so no table of classes is needed either.
 */
#include "base/each.h"
#include "memory/allocators/scudo/scudo.h"
#include "memory/word_cache.h"

#define MAX_COUNT_DISTANCE 14
#define MAP_STEP_BYTES (64 * KIB)
#define MAX_UNCUT_BYTES (4 * MIB)
#define MAX_REGION_BYTES (64 * GIB)
#define MAX_BLOCK_BYTES (2 * MIB)
#define MAX_CLASS 127
#define HEADERS_SAMPLED 64
#define VOTES_PER_REGION 8
#define MIN_VOTES_WITHOUT_SYMBOLS 4
#define CRC32C_POLYNOMIAL 0x82f63b78
#define CHECKED_BYTES 6
#define QUARANTINE_BATCH_BYTES 8176
#define QUARANTINE_COUNT_OFFSET 16
#define QUARANTINE_CHUNKS_OFFSET 24

struct primary_reading {
	struct scudo_reading *reading;
	struct word_cache cache;
	/* What each byte of a chunk's address, and of its header, adds to the checksum. */
	uint16_t address_terms[CHECKED_BYTES][256];
	uint16_t header_terms[CHECKED_BYTES][256];
	bool uses_bsd_sum;
	uint16_t key; /* the part of every checksum that comes from the secret cookie */
};

bool scudo_parse_region(const struct process_memory *memory, uint64_t address,
			const uint64_t *words, struct scudo_region *region)
{
	const uint64_t start = words[0];
	const struct area *area =
		start % memory->pages.page_bytes ? NULL : smaps_find(&memory->smaps, start);

	if (!area || area->mapping.start != start || area->mapping.inode || !area->mapping.writable)
		return false;
	/* MappedUser and AllocatedUser follow. The region may have grown since it was listed. */
	for (size_t i = 1; i < MAX_COUNT_DISTANCE; i++) {
		const uint64_t mapped = words[i], cut = words[i + 1];

		if (mapped % MAP_STEP_BYTES || mapped > MAX_REGION_BYTES ||
		    start + mapped < area->mapping.end || !cut || cut % CHUNK_HEADER_BYTES ||
		    mapped - cut > MAX_UNCUT_BYTES)
			continue;
		*region = (struct scudo_region){ address, start, cut, area->mapping.end };
		return true;
	}
	return false;
}

/* The folded CRC-32C of a byte that has this many bytes of zeros after it. */
static uint16_t checksum_term(uint32_t byte, size_t zeros)
{
	uint32_t crc = byte;

	for (size_t i = 0; i < (zeros + 1) * CHAR_BIT; i++)
		crc = crc >> 1 ^ (crc & 1 ? CRC32C_POLYNOMIAL : 0);
	return crc ^ crc >> 16;
}

static void fill_terms(struct primary_reading *primary)
{
	for (size_t i = 0; i < CHECKED_BYTES; i++) {
		for (uint32_t byte = 0; byte <= UINT8_MAX; byte++) {
			primary->address_terms[i][byte] =
				checksum_term(byte, 2 * WORD_BYTES - 1 - i);
			primary->header_terms[i][byte] = checksum_term(byte, WORD_BYTES - 1 - i);
		}
	}
}

/* The sum that a BSD checksum had before it took in a word. */
static uint16_t bsd_sum_before(uint16_t sum, uint64_t word)
{
#pragma GCC unroll 8
	for (int shift = 56; shift >= 0; shift -= CHAR_BIT) {
		sum -= (uint8_t)(word >> shift);
		sum = sum << 1 | sum >> 15;
	}
	return sum;
}

/* The BSD sum can be run backwards, and a CRC is linear, so each header gives the key away. */
static uint16_t key_of(const struct primary_reading *primary, uint64_t address,
		       union chunk_header header)
{
	const uint64_t chunk = address + CHUNK_HEADER_BYTES;
	uint16_t key = header.checksum;

	if (primary->uses_bsd_sum) {
		header.checksum = 0;
		return bsd_sum_before(bsd_sum_before(key, header.word), chunk);
	}
#pragma GCC unroll 6
	for (size_t i = 0; i < CHECKED_BYTES; i++)
		key ^= primary->address_terms[i][(uint8_t)(chunk >> i * CHAR_BIT)] ^
		       primary->header_terms[i][(uint8_t)(header.word >> i * CHAR_BIT)];
	return key;
}

static uint64_t word_at(struct primary_reading *primary, uint64_t address)
{
	struct word_pair pair = { 0 };

	word_cache_read(&primary->cache, address, &pair);
	return pair.first;
}

static uint64_t region_end(const struct scudo_region *region)
{
	return MIN(region->start + region->bytes, region->mapped_end);
}

/* Moves the address on to the next resident word that looks like a header. 0 at the end. */
static union chunk_header next_likely_header(struct primary_reading *primary,
					     const struct scudo_region *region, uint64_t *address)
{
	const struct process_memory *memory = primary->reading->memory;
	const struct page_run *run;

	while (!memory->has_stopped && (run = page_table_run_from(&memory->pages, *address))) {
		const uint64_t end = MIN(run->range.end, region_end(region));

		for (*address = MAX(*address, run->range.start); *address < end;
		     *address += CHUNK_HEADER_BYTES) {
			const union chunk_header header = { word_at(primary, *address) };

			if (header.class_id && header.class_id <= MAX_CLASS && header.checksum &&
			    header.state <= CHUNK_QUARANTINED && !header.offset)
				return header;
		}
		if (*address >= region_end(region))
			break;
	}
	return (union chunk_header){ 0 };
}

/* Sets the key that the most headers give, and returns how many do. `depth` is for each region. */
static size_t count_votes(struct primary_reading *primary, const GArray *regions, size_t depth,
			  size_t *voters)
{
	g_autofree uint16_t *votes = g_new0(uint16_t, UINT16_MAX + 1);

	*voters = 0;
	FOR_EACH(const struct scudo_region, region, regions) {
		uint64_t address = region->start;

		for (size_t i = 0; i < depth; i++, address += CHUNK_HEADER_BYTES) {
			const union chunk_header header =
				next_likely_header(primary, region, &address);
			const uint16_t key = key_of(primary, address, header);

			if (!header.word)
				break;
			++*voters;
			if (++votes[key] > votes[primary->key])
				primary->key = key;
		}
	}
	return votes[primary->key];
}

/* Builds and processors without a CRC instruction use the BSD sum. */
static bool elect_key(struct primary_reading *primary, const GArray *regions)
{
	size_t voters;
	const size_t crc_votes = count_votes(primary, regions, VOTES_PER_REGION, &voters);

	primary->uses_bsd_sum = true;

	const size_t bsd_votes = count_votes(primary, regions, VOTES_PER_REGION, &voters);

	primary->uses_bsd_sum = bsd_votes > crc_votes;
	/* Any one word gives some key. Without symbols, only agreement shows that this is scudo. */
	if (!primary->reading->memory->request.allocator &&
	    MAX(crc_votes, bsd_votes) < MIN_VOTES_WITHOUT_SYMBOLS)
		return false;

	/* A region's first header is the least likely to be the program's data. */
	const size_t votes = count_votes(primary, regions, 1, &voters);

	return 2 * votes > voters;
}

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
	while (b) {
		const uint64_t rest = a % b;

		a = b;
		b = rest;
	}
	return a;
}

struct size_class {
	uint64_t id;
	uint64_t block_bytes;
};

/* Reads the header of the chunk in a block. Fails if the block has anything else but zeros. */
static bool read_header(struct primary_reading *primary, uint64_t first_word, uint64_t block,
			union chunk_header *header)
{
	const uint64_t offset = chunk_header_offset(first_word);

	if (offset % CHUNK_HEADER_BYTES)
		return false;
	header->word = offset ? word_at(primary, block + offset) : first_word;
	return !header->word || (header->offset * CHUNK_HEADER_BYTES == offset &&
				 key_of(primary, block + offset, *header) == primary->key);
}

/* The smallest block size that holds the sampled chunks, and that their places are multiples of. */
static struct size_class find_class(struct primary_reading *primary,
				    const struct scudo_region *region)
{
	const struct process_memory *memory = primary->reading->memory;
	struct size_class class = { 0 };
	uint64_t divisor = region->bytes, address = region->start;
	const struct page_run *run;

	for (int count = 0; count < HEADERS_SAMPLED && !memory->has_stopped &&
			    (run = page_table_run_from(&memory->pages, address));) {
		const uint64_t block = MAX(address, run->range.start);
		union chunk_header header;

		if (block >= region_end(region))
			break;
		address = block + CHUNK_HEADER_BYTES;
		if (!read_header(primary, word_at(primary, block), block, &header) ||
		    !header.class_id || header.class_id > MAX_CLASS ||
		    (class.id && header.class_id != class.id))
			continue;

		const uint64_t bytes = (header.offset + 1) * CHUNK_HEADER_BYTES + header.size;
		const uint64_t common = common_divisor(divisor, block - region->start);

		/* One word of the program's data in 65,536 has the right checksum by chance. */
		if (common < MAX(bytes, class.block_bytes))
			continue;
		divisor = common;
		class = (struct size_class){ header.class_id, MAX(class.block_bytes, bytes) };
		address = block + round_up(bytes, CHUNK_HEADER_BYTES);
		count++;
	}
	class.block_bytes = round_up(class.block_bytes, CHUNK_HEADER_BYTES);
	while (class.block_bytes && class.block_bytes < MAX_BLOCK_BYTES &&
	       divisor % class.block_bytes)
		class.block_bytes += CHUNK_HEADER_BYTES;
	return class;
}

/* The quarantine keeps its lists in chunks that look as if the program held them. */
static bool is_quarantine_batch(struct process_memory *memory, uint64_t chunk, uint64_t size)
{
	if (size != QUARANTINE_BATCH_BYTES)
		return false;

	const uint32_t count = process_memory_word(memory, chunk + QUARANTINE_COUNT_OFFSET);
	const uint64_t first = process_memory_word(memory, chunk + QUARANTINE_CHUNKS_OFFSET);
	const union chunk_header header = { process_memory_word(
		memory, first % ADDRESS_LIMIT - CHUNK_HEADER_BYTES) };

	return count && count <= (size - QUARANTINE_CHUNKS_OFFSET) / WORD_BYTES &&
	       header.state == CHUNK_QUARANTINED;
}

static bool list_block(struct primary_reading *primary, struct size_class class, uint64_t block,
		       uint64_t first_word)
{
	struct scudo_reading *reading = primary->reading;
	union chunk_header header;

	if (!read_header(primary, first_word, block, &header))
		return false;
	if (header.state != CHUNK_ALLOCATED)
		return true;

	const uint64_t chunk = block + (header.offset + 1) * CHUNK_HEADER_BYTES;

	if (header.class_id != class.id || chunk + header.size > block + class.block_bytes)
		return false;
	reading->primary_used_bytes += class.block_bytes;
	if (is_quarantine_batch(reading->memory, chunk, header.size))
		ranges_add(reading->listing->records, chunk, header.size);
	else
		block_set_add(reading->listing->blocks, chunk, header.size);
	return true;
}

/* Whether an address that could not be read is in swap. Otherwise it holds zeros. */
static bool is_swapped(struct process_memory *memory, uint64_t address)
{
	const bool had_met_swap = memory->met_swap;

	memory->met_swap = false;
	process_memory_word(memory, address);

	const bool has_met_swap = memory->met_swap;

	memory->met_swap |= had_met_swap;
	return has_met_swap;
}

static void list_region(struct primary_reading *primary, const struct scudo_region *region)
{
	struct scudo_reading *reading = primary->reading;
	struct process_memory *memory = reading->memory;
	struct heap_listing *listing = reading->listing;
	const struct size_class class = find_class(primary, region);
	const bool has_swap = smaps_find(&memory->smaps, region->start)->usage.swap_bytes;
	uint64_t parsed_start = region->start;

	/* scudo's own lists, or blocks that are all free. */
	if (!class.id || !class.block_bytes) {
		ranges_add(has_swap ? listing->unparsed : listing->heap, region->start,
			   region->mapped_end - region->start);
		return;
	}
	reading->primary_bytes += region->bytes;
	for (uint64_t block = region->start;
	     block + class.block_bytes <= region_end(region) && !memory->has_stopped;
	     block += class.block_bytes) {
		struct word_pair pair;

		if (word_cache_read(&primary->cache, block, &pair)) {
			if (list_block(primary, class, block, pair.first))
				continue;
		} else if (!has_swap || !is_swapped(memory, block)) {
			const uint64_t rest = round_up(block + 1, CACHE_LINE_BYTES) - block - 1;

			block += rest / class.block_bytes * class.block_bytes;
			continue;
		}
		if (parsed_start < block)
			ranges_add(listing->heap, parsed_start, block - parsed_start);
		ranges_add(listing->unparsed, block, class.block_bytes);
		parsed_start = block + class.block_bytes;
	}
	ranges_add(listing->heap, parsed_start, region->mapped_end - parsed_start);
}

bool scudo_list_primary(struct scudo_reading *reading, const GArray *regions)
{
	struct primary_reading primary = { reading, .cache.memory = reading->memory };

	fill_terms(&primary);
	word_cache_reset(&primary.cache, false);

	const bool has_key = elect_key(&primary, regions);

	FOR_EACH(const struct scudo_region, region, regions) {
		if (has_key)
			list_region(&primary, region);
	}
	word_cache_clear(&primary.cache);
	return has_key;
}
