/* Tells growth from turnover: a site that rises may only replace other blocks of its sizes. */
#pragma once

#include "heap/growth/census.h"

/* A site that rises, or sites that rise together. Rates by class are at rounded sizes. */
struct riser {
	guint first_member, member_count;
	struct slope slope;
	double by_class[BLOCK_CLASSES];
	double rate; /* the sum of by_class */
	double blocks_per_minute;
	unsigned class_count;
	enum trend trend; /* once it has been weighed */
	double own_share; /* of the rate: the part that replaces nothing */
};

/* What comes and goes in each class. Rates are in bytes a minute. */
struct turnover {
	const struct census *census;
	GArray *risers;		       /* those whose own curves grow */
	double rises[BLOCK_CLASSES];   /* of all sites that are not level */
	double falls[BLOCK_CLASSES];   /* the rate at which blocks go for good */
	double swings[BLOCK_CLASSES];  /* bytes that sites held only for a time */
	double settled[BLOCK_CLASSES]; /* bytes that sites gained before they became level */
	double growth[BLOCK_CLASSES];  /* the part of the rises that is known to be growth */
	struct curves *classes[BLOCK_CLASSES]; /* new and old blocks together; NULL if unused */
	double unknown_frees_per_minute; /* old blocks of unknown size; INFINITY if none is seen */
	double margin;			 /* a leak this fast may have passed for turnover */
};

void turnover_init(struct turnover *turnover, const struct census *census);
void turnover_clear(struct turnover *turnover);

/* Weighs all risers, once the sites' rises, falls and swings have been added. */
void turnover_weigh_all(struct turnover *turnover);
/* Sets how much of a rise is growth. For a site that is not among the risers, after those. */
void turnover_weigh(struct turnover *turnover, struct riser *riser);
/* All blocks together. False if it is unknown what the old blocks gave back. */
bool turnover_judge_heap(const struct turnover *turnover, struct slope *out);

/* The net rate that chance may give where entries of mixed sizes replace each other. */
double turnover_chance(const struct turnover *turnover, const double *scope);

/* A scope is a set of classes: those where the array is not 0, or all if it is NULL. */
double sum_in_scope(const double *scope, const double *by_class);
