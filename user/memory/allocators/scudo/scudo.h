/* Reads scudo, the standalone one that Android has. docs/allocators.md describes the method. */
#pragma once

#include "memory/allocators/listing.h"

/* A chunk is what the program gets. It lies in a block, after its header. */
#define CHUNK_HEADER_BYTES UINT64_C(16)

enum chunk_state {
	CHUNK_AVAILABLE,
	CHUNK_ALLOCATED,
	CHUNK_QUARANTINED
};

union chunk_header {
	uint64_t word;
	struct {
		uint64_t class_id : 8; /* 0 in the secondary allocator */
		uint64_t state : 2;
		uint64_t origin : 2;
		uint64_t size : 20; /* in the secondary allocator, the bytes left unused */
		uint64_t offset : 16;
		uint64_t checksum : 16;
	};
};

/* How far into its block a chunk's header is. An aligned chunk leaves a marker at the start. */
static inline uint64_t chunk_header_offset(uint64_t first_word)
{
	return (uint32_t)first_word == 0x44554353 ? first_word >> 32 : 0;
}

struct scudo_reading {
	struct process_memory *memory;
	struct heap_listing *listing;
	uint64_t primary_bytes; /* cut into blocks */
	uint64_t primary_used_bytes;
	uint64_t secondary_bytes;
};

/* The part of the address space that one size class has cut into blocks. */
struct scudo_region {
	uint64_t record_address;
	uint64_t start;
	uint64_t bytes;
	uint64_t mapped_end;
};

/* Whether the words, from static data, are a RegionInfo from its RegionBeg on. */
bool scudo_parse_region(const struct process_memory *memory, uint64_t address,
			const uint64_t *words, struct scudo_region *region);
/* Fails if the headers' checksums do not agree. */
bool scudo_list_primary(struct scudo_reading *reading, const GArray *regions);
/* The secondary allocator's records follow the primary's. Returns where they end. */
uint64_t scudo_list_secondary(struct scudo_reading *reading, uint64_t primary_end);
/* Lists GWP-ASan's blocks, if the words, from static data, are its state. */
void scudo_try_guarded_pool(struct scudo_reading *reading, const uint64_t *words);
