/* Ranges of addresses, and lists of them. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The addresses from start up to, but without, end. */
struct address_range {
	uint64_t start;
	uint64_t end;
};

#define ALL_ADDRESSES ((struct address_range){ 0, UINT64_MAX })

/* For both, the alignment is a power of two. */
static inline uint64_t round_down(uint64_t value, uint64_t alignment)
{
	return value & ~(alignment - 1);
}

static inline uint64_t round_up(uint64_t value, uint64_t alignment)
{
	return round_down(value + alignment - 1, alignment);
}

/* An empty array of struct address_range. */
GArray *ranges_new(void);
/* Ranges may be added in any order, and may overlap. */
void ranges_add(GArray *ranges, uint64_t start, uint64_t size);
/* Adds the pages of a range that are no holes in the file that holds it from `position` on. */
void ranges_add_file_data(GArray *ranges, int fd, uint64_t position, struct address_range range,
			  uint64_t page_bytes);
/* Sorts the ranges and joins those that touch. The next two functions need that. */
void ranges_merge(GArray *ranges);
/* The range that holds the address, or else the next; NULL if there is none. */
const struct address_range *ranges_from(const GArray *ranges, uint64_t address);
bool ranges_contain(const GArray *ranges, uint64_t address);
