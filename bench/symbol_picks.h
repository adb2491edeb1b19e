/* The addresses that a file's cases look up. */
#pragma once

#include "elf/file.h"

#define PICKED_HITS 5

struct picks {
	uint64_t hits[PICKED_HITS];
	size_t hit_count;
	bool zero_misses;
	uint64_t gap; /* a miss between two functions, or 0 */
};

/* At random, but the same for the same file. */
struct picks pick_addresses(struct elf_file *file);
