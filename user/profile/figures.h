/* The small types that every part of a profile is made of. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "bpf/shared.h"

/* A figure that could not be measured: null in JSON, and never added up. */
#define UNMEASURED UINT64_MAX
#define UNMEASURED_SIGNED INT64_MIN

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
struct histogram histogram_copy(const struct histogram *histogram);
void histogram_clear(struct histogram *histogram);
