/* The sections of the text report, which layout.c puts in order. */
#pragma once

#include "report/text/printer.h"

/* memory.c */
void print_rss(const struct printer *printer, const struct view_process *shown);
void print_given_back(const struct printer *printer, const struct view_process *shown);

/* footprint.c */
/* One line: PSS and private memory. */
void print_sharing(const struct printer *printer, const struct memory_reading *memory);
void print_large_mappings(const struct printer *printer, const struct view_process *shown);
void print_descriptors(const struct printer *printer, const struct view_process *shown);
void print_limit(const struct printer *printer, const struct view_process *shown);
/* For `explain`: every process but the first. */
void print_descendants(const struct printer *printer, const struct profile *profile);

/* layout.c */
#define ANY_LENGTH UINT_MAX

/*
 * All that follows a process's verdict. With a limit on the lines: those sections that bear on its
 * findings, and then others while there is room.
 */
void print_sections(const struct printer *printer, const struct view_process *shown,
		    const GArray *findings, unsigned max_lines);

/* scan.c: the whole report of a scanned process. */
void print_scan(const struct printer *printer, const struct view_process *shown);

/* charts.c */
void print_timeline(const struct printer *printer, const struct view_process *shown);

struct chart_column {
	const char *title;
	const struct histogram *histogram;
};

enum chart_axis {
	AXIS_SIZE,
	AXIS_LIFETIME,
	AXIS_WAIT,
};

/* Histograms side by side, as bars. */
void print_chart(const struct printer *printer, enum chart_axis axis,
		 const struct chart_column *columns, size_t count);

/* site.c */
/* Marked with ~ if it is an estimate. */
struct phrase site_amount(const struct printer *printer, enum metric metric, uint64_t value);
/* The 95% margin of an estimate; nothing otherwise. */
void print_margin(const struct printer *printer, const struct site *site, enum metric metric);
void print_live_facts(const struct printer *printer, const struct process *process,
		      const struct site *site);
void print_block_facts(const struct printer *printer, const struct site *site);
void print_site_in_full(const struct printer *printer, const struct view_process *process,
			const struct view_site *site);

/* lists.c */
void print_lost(const struct printer *printer, const struct view_process *process);
void print_live(const struct printer *printer, const struct view_process *process);
void print_peak(const struct printer *printer, const struct view_process *process);
void print_churn(const struct printer *printer, const struct view_process *shown);
void print_sizes(const struct printer *printer, const struct view_process *shown);
void print_ranking(const struct printer *printer, const struct view_process *process,
		   enum metric metric);
void print_pinning(const struct printer *printer, const struct view_process *process);

/* activity.c */
void print_threads(const struct printer *printer, const struct view_process *shown);
void print_regions(const struct printer *printer, const struct view_process *shown);
void print_mappings(const struct printer *printer, const struct view_process *shown);
void print_lock_waits(const struct printer *printer, const struct view_process *shown);

/* processes.c: in brief, those of the ranked processes that start at `first`. */
void print_other_processes(const struct printer *printer, const GPtrArray *ranked, guint first);
