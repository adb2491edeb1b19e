/* The small types that every part of a profile is made of. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/each.h"
#include "bpf/shared.h"

/* A figure that could not be measured: null in JSON, and never added up. */
#define UNMEASURED UINT64_MAX
#define UNMEASURED_SIGNED INT64_MIN

/* A sum is unmeasured if either part is. */
static inline uint64_t figure_add(uint64_t a, uint64_t b)
{
	return a == UNMEASURED || b == UNMEASURED ? UNMEASURED : a + b;
}

/* For lists and rankings, in which what was not measured takes no room. */
static inline uint64_t figure_or_zero(uint64_t figure)
{
	return figure == UNMEASURED ? 0 : figure;
}

/* For a sort: negative, 0 or positive. */
static inline int figure_compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

struct bin_count {
	uint32_t bin; /* size_bin() of a size, or of a time in ns */
	uint64_t count;
};

/* The bins that are not empty, ascending. */
struct histogram {
	struct bin_count *bins;
	uint32_t length;
};

void histogram_add(struct histogram *histogram, uint32_t bin, uint64_t count);
void histogram_merge(struct histogram *into, const struct histogram *from);
/* Replaces the contents with those of SIZE_BINS counters; returns their sum. */
uint64_t histogram_set(struct histogram *histogram, const __u64 *counters);
uint64_t histogram_sum(const struct histogram *histogram);
struct histogram histogram_copy(const struct histogram *histogram);
void histogram_clear(struct histogram *histogram);
