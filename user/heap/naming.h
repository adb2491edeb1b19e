/* Gives a profile's locations their functions, files and lines. */
#pragma once

#include "profile/profile.h"
#include "target/object.h"

/* What a user is told who has to wait. */
#define NAMING_PROGRESS "reading debug data to name the frames"

struct code_module {
	const struct object *object;
	const char *build_id; /* or NULL */
};

/* A location that has no frames yet. */
struct code_place {
	uint32_t module; /* an index, or NO_MODULE */
	uint64_t address;
	const char *name; /* of JIT code or a signal frame, or NULL */
};

/* Keeps files open and names known from one snapshot to the next. */
struct namer;

struct namer *namer_new(void);
void namer_free(struct namer *namer);

/*
 * Copies both arrays, which may only have grown since the previous job. What they point to must
 * outlive the job.
 */
struct naming_job *naming_job_new(struct namer *namer, struct profile *profile, GArray *modules,
				  GArray *places);
/* Names the frames in the job's profile, adds notices about debug data, and frees the job. */
void naming_job_run(struct naming_job *job);
