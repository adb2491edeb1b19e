/* The small types that every part of a profile is made of. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/each.h"
#include "bpf/shared.h"

/* A number that may not have been measured. A zeroed figure is not measured: null in JSON. */
struct figure {
	uint64_t bits; /* the value ^ UNMEASURED */
};

struct signed_figure {
	uint64_t bits; /* the value ^ UNMEASURED_SIGNED */
};

#define NOT_MEASURED ((struct figure){ 0 })
#define is_measured(figure) ((figure).bits != 0)

/* "Not measured" as a raw integer: in files, in field_get(), in sums of sites and in scans. */
#define UNMEASURED UINT64_MAX
#define UNMEASURED_SIGNED INT64_MIN

static inline struct figure figure_of(uint64_t raw)
{
	return (struct figure){ raw ^ UNMEASURED };
}

static inline struct signed_figure signed_figure_of(int64_t raw)
{
	return (struct signed_figure){ raw ^ UNMEASURED_SIGNED };
}

static inline uint64_t figure_or(struct figure figure, uint64_t otherwise)
{
	return is_measured(figure) ? figure.bits ^ UNMEASURED : otherwise;
}

static inline int64_t signed_figure_or(struct signed_figure figure, int64_t otherwise)
{
	return is_measured(figure) ? (int64_t)figure.bits ^ UNMEASURED_SIGNED : otherwise;
}

/* For a figure that is known to be measured, and for rankings. */
static inline uint64_t figure_or_zero(struct figure figure)
{
	return figure_or(figure, 0);
}

/* A sum is not measured unless both parts are. */
static inline struct figure figure_add(struct figure a, struct figure b)
{
	return is_measured(a) && is_measured(b) ? figure_of(figure_or_zero(a) + figure_or_zero(b))
						: NOT_MEASURED;
}

/* Raises a figure to at least `value`, and so makes the figure measured. */
static inline void figure_raise(struct figure *figure, uint64_t value)
{
	*figure = figure_of(MAX(figure_or_zero(*figure), value));
}

static inline uint64_t raw_add(uint64_t a, uint64_t b)
{
	return figure_or(figure_add(figure_of(a), figure_of(b)), UNMEASURED);
}

static inline uint64_t raw_or_zero(uint64_t raw)
{
	return figure_or_zero(figure_of(raw));
}

/* For a sort: negative, 0 or positive. */
static inline int figure_compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

/* Each defines a function for sorting structs by an unsigned member. */
#define DEFINE_LARGEST_FIRST(name, type, member)                                             \
	static int name(const void *a, const void *b)                                        \
	{                                                                                    \
		return figure_compare(((const type *)b)->member, ((const type *)a)->member); \
	}
#define DEFINE_SMALLEST_FIRST(name, type, member)                                            \
	static int name(const void *a, const void *b)                                        \
	{                                                                                    \
		return figure_compare(((const type *)a)->member, ((const type *)b)->member); \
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
