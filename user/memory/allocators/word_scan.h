/* Searching a process's memory for an allocator's state, word by word. */
#pragma once

#include "memory/process_memory.h"

/* No page is smaller. */
#define SCAN_PIECE_BYTES (4 * KIB)
#define MAX_STATIC_BYTES (128 * MIB)

/* Visits the words of a range's resident pages that are not 0. Set `left`, and zero the rest. */
struct word_scan {
	struct address_range left;
	uint64_t address; /* of `word` */
	uint64_t word;
	uint64_t piece_address;
	uint64_t piece[SCAN_PIECE_BYTES / sizeof(uint64_t)];
};

bool word_scan_next(struct process_memory *memory, struct word_scan *scan);

/*
 * A new array of struct address_range: the static data of each file that has at least this many
 * bytes of zeroed data. Only the mappings tell, so a range may run on into other memory.
 */
GArray *static_data_find(const struct smaps *smaps, uint64_t zeroed_bytes);

/* Whether the address is aligned, and lies in writable memory that maps no file. */
bool is_anonymous_word(const struct smaps *smaps, uint64_t address);
