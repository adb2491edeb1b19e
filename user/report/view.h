/* What every format reads: a profile after the user's filters, with its frames named for people. */
#pragma once

#include "base/error.h"
#include "profile/profile.h"
#include "report/metric.h"

/* The lists hold const char *, and may be NULL. */
struct view_options {
	GPtrArray *processes;	 /* pids or names */
	GPtrArray *focus;	 /* keep only stacks with such a function, file or module */
	GPtrArray *skip_frames;	 /* cut these functions, and what they call, off the stacks */
	GPtrArray *suppressions; /* paths of files in LeakSanitizer's format */
	enum metric metric;
	uint64_t top;  /* 0 unless chosen */
	uint64_t site; /* keep only the site with this number; 0 for all */
};

#define VIEW_OPTIONS_DEFAULT                \
	{                                   \
		.metric = METRIC_NOT_CHOSEN \
	}

/* One function at one return address. */
struct view_frame {
	const struct frame *source;  /* function, file and line as saved: any bytes */
	const struct module *module; /* or NULL */
	uint64_t address;
	uint32_t location; /* its index in the profile */
	uint32_t index;	   /* in view.frames */
	bool is_inlined;   /* into its caller */
	bool is_wrapper;   /* allocates on behalf of its caller */
	/* These two are printable, and equal texts are the same pointer. */
	const char *name;  /* without template arguments and parameters, or "libc.so.6+0x1234" */
	const char *place; /* "cache.cc:52", or NULL */
};

/* A stack, from its innermost frame outwards. NULL is the empty stack. */
struct view_stack {
	const struct view_frame *frame;
	const struct view_stack *caller;
};

/* A stack that has passed the filters. */
struct view_call {
	const struct view_stack *stack;	  /* all of it, but for --skip-frame */
	const struct view_stack *culprit; /* the same without its innermost wrappers */
	const struct view_frame *via;	  /* the wrapper that the culprit called, or NULL */
};

struct view_site {
	const struct site *figures;
	uint32_t number; /* from 1 over the whole profile, whatever the filters */
	struct view_call call;
};

/* The sum of some sites. Its last two figures may be UNMEASURED. */
struct site_sum {
	uint64_t sites;
	uint64_t allocations;
	uint64_t allocated_bytes;
	uint64_t live_blocks;
	uint64_t live_bytes;
	uint64_t bytes_at_peak;
	uint64_t temporary;
};

struct view_process {
	const struct process *process; /* its totals are never filtered */
	GArray *sites;		       /* struct view_site, by number */
	struct site_sum shown;
	struct site_sum hidden;	    /* by any filter */
	struct site_sum suppressed; /* the part of hidden that suppressions hid */
};

struct view {
	const struct profile *profile;
	struct view_options options;
	enum metric metric; /* the chosen one, or else allocated bytes */
	GArray *processes;  /* struct view_process, in the order of their start */
	GArray *frames;	    /* struct view_frame */
	struct view_internals *internals;
};

/* The profile must outlive the view. With NULL for options, nothing is filtered and it cannot fail.
 */
struct error *view_new(const struct profile *profile, const struct view_options *options,
		       struct view **out);
/* The same from a file; the view owns the profile. */
struct error *view_load(const char *path, const struct view_options *options, struct view **out);
void view_free(struct view *view);
DEFINE_AUTO(view, view_free)

/* For a stack that is not a heap site's. False if the filters hide it. */
bool view_resolve(const struct view *view, stack_id stack, struct view_call *out);

/* Hides all but the --top sites of each process, if that was chosen. */
void view_keep_top(struct view *view);

/* A new array of the sites (const struct view_site *) that have any of a metric, largest first. */
GPtrArray *view_rank(const struct view_process *process, enum metric metric);

/* A new array of the processes (const struct view_process *), most worth a look first. */
GPtrArray *view_rank_processes(const struct view *view);

void site_sum_add(struct site_sum *sum, const struct site *site);

/* "put cache.cc:52 (via operator new) < fetch store.cc:203", with as many callers as fit. */
char *view_call_label(const struct view_call *call, size_t columns);
