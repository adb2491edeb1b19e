/* Gives a profile's locations their functions, files and lines. */
#pragma once

#include "naming/module_names.h"

/* The label of the progress line. */
#define NAMING_PROGRESS "reading debug data to name the frames"

struct code_module {
	const struct object *object;
	const char *build_id; /* or NULL */
	const char *soname;   /* or NULL */
	struct module_names *names;
};

/* A location that has no frames yet. */
struct unnamed_location {
	uint32_t module; /* an index, or NO_MODULE */
	uint32_t index;	 /* among the addresses of the module */
	uint64_t address;
	const char *name;	   /* of JIT code or a signal frame, or NULL */
	const struct frame *frame; /* of Python code, or NULL */
	bool skips_callers;	   /* frames may be missing between it and the next */
};

/* Copies both arrays. The data that they point to must outlive the job. */
struct naming_job *naming_job_new(struct profile *profile, GArray *modules, GArray *unnamed);
/* Names the frames in the job's profile, adds notices about debug data, and frees the job. */
void naming_job_run(struct naming_job *job);
