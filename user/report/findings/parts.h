/* What the files that write findings share. */
#pragma once

#include "report/findings/findings.h"
#include "report/view/phrases.h"

/* growth.c */
/* The sites that grow. */
void findings_add_growth(GArray *findings, const struct view *view,
			 const struct view_process *shown);
/* New blocks that replace older ones are no growth: this takes the older ones off. */
void findings_add_net_growth(GArray *findings, const struct process *process);
/* Of the sites that rise too little or too lately to be called growing; NULL if none matters. */
const struct view_site *findings_largest_rising(const struct view_process *shown);
/* False if a site grows, or may have grown unseen. */
bool findings_rule_out_growth(const struct view *view, const struct view_process *shown);

/* timeline.c */
/* Steady growth of the RSS or the heap that the growing sites do not account for. */
void findings_add_trends(GArray *findings, const struct view *view,
			 const struct view_process *shown, uint64_t explained_rss_rate);
/* Whether the live heap as a whole rose steadily, for however short a time. */
bool findings_heap_rises(const struct process *process);
/* Appends a sentence on how the RSS went, if it was measured. */
void findings_describe_rss(GString *text, const struct process *process);
