/* What mimalloc 2 and 3 share: a page is a row of blocks of one size, with three free lists. */
#pragma once

#include "memory/allocators/listing.h"
#include "memory/word_cache.h"

/* Pages are made of slices. */
#define SLICE_BYTES (64 * KIB)
#define PAGE_HEADER_BYTES 128

/* Offsets in mi_page_t. */
struct page_layout {
	uint8_t lists[3]; /* free, local_free and xthread_free */
	uint8_t used;
	uint8_t capacity; /* `reserved` follows */
	uint8_t block_size;
	uint8_t start; /* whatever says where the blocks are */
};

struct mimalloc_page {
	const struct page_layout *layout;
	uint64_t header_address;
	uint64_t start;
	uint64_t block_bytes;
	uint8_t header[PAGE_HEADER_BYTES];
};

struct mimalloc_reading {
	struct process_memory *memory;
	struct heap_listing *listing;
	struct word_cache cache;
	uint64_t capacity_bytes; /* of the blocks that the pages have made ready */
};

/* A little-endian field of up to 8 bytes. */
static inline uint64_t header_field(const void *header, size_t offset, size_t size)
{
	uint64_t value = 0;

	memcpy(&value, (const uint8_t *)header + offset, size);
	return value;
}

#define HEADER_U16(header, offset) header_field(header, offset, sizeof(uint16_t))
#define HEADER_U32(header, offset) header_field(header, offset, sizeof(uint32_t))
#define HEADER_U64(header, offset) header_field(header, offset, sizeof(uint64_t))

static inline uint64_t page_reserved_blocks(const struct page_layout *layout, const void *header)
{
	return HEADER_U16(header, layout->capacity + sizeof(uint16_t));
}

/* Whether the page's counts agree with each other, and with the slices that the page lies in. */
bool mimalloc_page_fits(const struct mimalloc_page *page, struct address_range slices);
/* Lists the blocks of a page that fits. The header is read again if it has changed. */
void mimalloc_page_list(struct mimalloc_reading *reading, struct mimalloc_page *page);

/* The first resident address from this one on that is a multiple of `alignment`, or 0. */
uint64_t mimalloc_next_place(const struct process_memory *memory, uint64_t address,
			     uint64_t alignment);

/* Each returns false, and leaves the listing empty, if it finds no page of its version. */
bool mimalloc_list_segments(struct mimalloc_reading *reading); /* version 2 */
bool mimalloc_list_arenas(struct mimalloc_reading *reading);   /* version 3 */
