#pragma once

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
