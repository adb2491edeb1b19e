/* What every format reads: a profile after the user's filters, with its frames named for people. */
#pragma once

#include "base/error.h"
#include "profile/profile.h"
#include "report/view/call_tree.h"
#include "report/view/metric.h"

/* The lists hold const char *, and may be NULL. */
struct view_options {
	GPtrArray *processes;	   /* pids or names */
	GPtrArray *focus;	   /* keep only stacks with such a function, file or module */
	GPtrArray *skip_frames;	   /* cut these functions, and what they call, off the stacks */
	GPtrArray *suppressions;   /* paths of files in LeakSanitizer's format */
	GPtrArray *symbol_folders; /* for whoever loads the profile */
	enum metric metric;
	uint64_t top;	     /* 0 unless chosen */
	uint64_t site;	     /* keep only the site with this number; 0 for all */
	bool all_sections;   /* for the text: no short report after an attach */
	bool dalvik_tags;    /* for the event log: add Dalvik's own events */
	bool shows_progress; /* only if that cannot mix with the report */
};

#define VIEW_OPTIONS_DEFAULT                \
	{                                   \
		.metric = METRIC_NOT_CHOSEN \
	}

struct view_site {
	const struct site *figures;
	uint32_t number; /* from 1 over the whole profile, whatever the filters */
	struct view_call call;
};

struct site_sum {
	uint64_t sites;
	uint64_t live_blocks;
	uint64_t lost_blocks; /* may be UNMEASURED */
	uint64_t unsure_blocks;
	uint64_t unsure_bytes;
	uint64_t of[METRIC_COUNT]; /* may be UNMEASURED */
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
	enum metric metric; /* the chosen one, or else allocated bytes; live bytes for a scan */
	GArray *processes;  /* struct view_process, in the order of their start */
	GArray *frames;	    /* struct view_frame */
	struct call_tree *tree;
	struct profile *owned_profile; /* or NULL */
};

/* The profile must outlive the view. NULL for options filters nothing, and cannot fail. */
struct error *view_new(const struct profile *profile, const struct view_options *options,
		       struct view **out);
void view_free(struct view *view);
DEFINE_AUTO(view, view_free)

/* For a stack that is not a heap site's. False if the filters hide it. */
bool view_resolve(const struct view *view, stack_id stack, struct view_call *out);

/* Hides all but the --top sites of each process, if that was chosen. */
void view_keep_top(struct view *view);

/* The last image of the process that was started or attached to, shown or not; or NULL. */
const struct process *view_root(const struct view *view);

/* A new array of the processes (const struct view_process *), most worth a look first. */
GPtrArray *view_rank_processes(const struct view *view);

/* For a loop over a process's sites: what they point at is scattered, so it is fetched ahead. */
static inline void view_prefetch(const GArray *sites, const struct view_site *site)
{
	enum {
		AHEAD = 16
	};

	if (site - (const struct view_site *)sites->data + AHEAD < sites->len) {
		__builtin_prefetch(&site[AHEAD].figures->allocations);
		__builtin_prefetch(&site[AHEAD].figures->bytes_at_peak);
		__builtin_prefetch(site[AHEAD].call.culprit);
	}
}

/* For a format that writes every site, as it comes to each. */
void view_progress(const struct view *view, const struct view_process *process,
		   const struct view_site *site);

uint64_t view_site_count(const struct view *view);
/* Whether it grows, apart from the sites that the filters hide; and how fast. */
bool view_process_grows(const struct view_process *process);
bool view_process_has_lost(const struct view_process *process);
uint64_t view_growth_per_minute(const struct view_process *process);
uint64_t view_hidden_growth_per_minute(const struct view_process *process);
/* The trend and the rate of the root and of the processes that still run, taken together. */
struct growth view_growth(const struct view *view);

/* The mean of its peaks of heap and RSS: a compiler or runtime keeps much outside the heap. */
uint64_t process_footprint(const struct process *process);

void site_sum_add(struct site_sum *sum, const struct site *site);

/* A site's figure for a ranking, in which "not measured" counts as 0. */
static inline uint64_t view_site_value(const struct view_site *site, enum metric metric)
{
	return figure_or_zero(metric_value(metric, site->figures));
}
