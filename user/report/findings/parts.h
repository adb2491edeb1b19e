/* What the files that write findings share. */
#pragma once

#include "report/findings/findings.h"
#include "report/findings/site_groups.h"
#include "report/view/phrases.h"

/* process.c */
/* "parse", or "libz.so+0x1234 under parse". */
GString *findings_name_call(const struct view_call *call);
/* glibc maps 8 MiB for each thread's stack, of which a few pages are ever touched. */
bool call_starts_thread(const struct view_call *call);
/* NULL if no site with a stack has any. */
const struct view_site *findings_largest_site(const struct view_process *process,
					      enum metric metric);

/* lost.c: what the search at the end of a trace found. */
/* Appends a sentence on whether the blocks are lost or still held, if that is known. */
void findings_describe_fate(GString *text, const struct process *process,
			    const struct site_group *group);
/* The next step for a group that grows. */
void findings_add_remedy(GArray *findings, const struct site_group *group);
void findings_add_lost(GArray *findings, const struct view *view, const struct view_process *shown);
/* The blocks that could not be settled; or that nothing is lost. */
void findings_add_unsure(GArray *findings, const struct view_process *shown);

/* growth.c */
/* What grows: sites, direct mappings, a block that is filling, or the heap as a whole. */
void findings_add_growth(GArray *findings, const struct view *view,
			 const struct view_process *shown);
/* New blocks that replace older ones are no growth: this takes the older ones off. */
void findings_add_net_growth(GArray *findings, const struct process *process);

/* verdict.c */
/* Whether some sites grow, but others that may yet prove to grow hold more. */
bool suspects_outweigh_growers(const struct process *process);
/* "Does not grow" or "Cannot tell yet", for what was not found to grow. */
void findings_add_verdict(GArray *findings, const struct view *view,
			  const struct view_process *shown);

/* memory.c */
/* Where the RSS is and how to lower it, the largest part first. Often nothing. */
void findings_add_memory(GArray *findings, const struct process *process);
/* The next step for free memory that the allocator keeps. */
void findings_add_cure(GArray *findings, const struct process *process);

/* timeline.c */
/* Steady growth of the RSS that neither the blocks nor explained_rate account for. */
void findings_add_rss_growth(GArray *findings, const struct view_process *shown,
			     uint64_t explained_rate);
/* Appends a sentence on how the RSS went, if it was measured. */
void findings_describe_rss(GString *text, const struct process *process);
