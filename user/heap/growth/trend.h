/* Whether one amount of memory grows, judged from its values at even steps of time. */
#pragma once

#include "profile/sites.h"

/* A trace has between half of this many windows of time and all of them. */
#define WINDOWS 48

/* Among very many sites, some rise by fewer blocks than this through chance. */
#define FEW_SAMPLES 12

struct curve {
	double bytes[WINDOWS + 1];
	unsigned length;
};

/*
 * The first curve is the mean level in each window. The others are the bytes held through a span:
 * live at a time, and still live a tenth or a quarter of the trace later. Churn, bursts and
 * sawteeth that are shorter than the span vanish from those. Any steady state is flat in all three.
 */
#define SPANS 3

struct curves {
	struct curve of[SPANS];
	double window_minutes;
	double live_bytes;
	double live_blocks;
	double live_samples; /* the blocks that were really seen */
};

/* Rates are in bytes a minute. */
struct slope {
	enum trend trend;
	bool is_clear; /* the rise is far beyond the curve's falls, though it may have stopped */
	bool is_thin; /* it rose in so few steps that, among many sites, chance would do the same */
	bool is_spread; /* the rise came in several steps, over a good part of the time */
	bool doubles;
	double rate;
	double margin; /* a rate this much higher might have been lost in the noise */
};

/* Two rates that differ by less than this share count as the same. */
#define RATE_TOLERANCE 0.25

static inline bool is_about(double rate, double other)
{
	return MIN(rate, other) >= (1 - RATE_TOLERANCE) * MAX(rate, other);
}

unsigned span_windows(unsigned windows, unsigned span);
struct curves curves_empty(unsigned windows, double window_minutes);
void curves_add(struct curves *sum, const struct curves *more, double factor);
/* The shortest span that shows a clear rise decides. */
struct slope curves_judge(const struct curves *curves);

/* The first point from which the curve stays within a twentieth of its last value. */
unsigned curve_level_since(const struct curve *curve);
double curve_lowest(const struct curve *curve, unsigned from, unsigned to);
double curve_highest(const struct curve *curve, unsigned from, unsigned to);
