/* The terms in which growth_shapes.c describes a heap. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MAX_ACTORS 3

/* How many blocks an actor holds over time, as a share of its scale. The trace runs from 0 to 1. */
enum course {
	FULL = 1,
	FILLS,	  /* until the time x */
	NEARS,	  /* its limit, with the time constant x */
	SAWTOOTH, /* with the period x */
	WAVES,	  /* the same */
	BURST,	  /* once, for the time x */
	WANDERS,  /* at random around a mean, with a memory of x */
	RECORDS,  /* the most that a random load has needed */
	STEP,	  /* once */
	DRAINS,
	DRAWN,	 /* by the role's function */
	SCRATCH, /* one block, which doubles until the time x */
	/* The rest are leaks. */
	STEADY,	    /* from the time x on */
	RANDOM,	    /* at random times */
	DRAWN_LEAK, /* by the role's function; its rate is that of the whole trace */
	SWELLS,	    /* as many blocks as ever, but each is replaced by a larger one */
	BATCHES,    /* with the period x */
	DOUBLES,    /* one block, which has doubled when full */
	EXTENDS,    /* one block, reallocated at each tick */
};

enum order {
	NEWEST,
	OLDEST,
	ANY,
	YOUNG, /* mostly, so that lifetimes have a long tail */
};

enum sizing {
	OWN_SIZE,
	SHARED_SIZE, /* with the other actors */
	HALF_SIZE,   /* of the shared size */
	UNIFORM,
	SKEWED, /* from 16 bytes to 64 KiB */
	LARGE,	/* one size, of 128 KiB to 16 MiB */
};

enum caller {
	OWN_SITE,
	FIRST_SITE, /* the first actor's */
	REFILLS,    /* one site loads, and another replaces */
	RESIZES,    /* the same, with blocks of another size */
	SPREAD,
	TIERS,	 /* a new stack in each third of the trace */
	DROPPED, /* no stack in the first half */
};

struct range {
	double low, high;
};

struct role {
	enum course course;
	struct range blocks;
	struct range x;
	struct range turns; /* how often all its blocks are replaced in the trace */
	enum order order;
	enum sizing sizing;
	enum caller caller;
	struct range start; /* the time until which it holds nothing */
	/* The share of its blocks that it holds at a time. The phase is random, from 0 to 1. */
	double (*draw)(double time, double x, double phase);
};

/* Up to three actors in one heap. The shape leaks if the first of them does. */
struct shape {
	const char *name;
	struct role roles[MAX_ACTORS];
	bool may_be_hidden; /* in the noise, so an all-clear must only admit a leak of its rate */
	bool is_hard;	    /* a larger fall is beside the leak, so it may be left undecided */
};

extern const struct shape growth_shapes[];
extern const size_t growth_shape_count;
