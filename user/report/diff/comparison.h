/* What changed between two profiles. See docs/diff.md. */
#pragma once

#include "report/diff/groups.h"
#include "report/export/json_writer.h"
#include "report/view/summary.h"

/* Where a region is absent, it has no passes and all its figures are 0. */
struct region_change {
	const char *name;
	const struct region_summary *sides[SIDE_COUNT];
};

struct comparison {
	const char *paths[SIDE_COUNT];
	const struct view *views[SIDE_COUNT];
	struct summary summaries[SIDE_COUNT];
	GArray *sites;			/* struct site_change, changed or not */
	GArray *regions;		/* struct region_change, only those that changed */
	GArray *groups[GROUPING_COUNT]; /* struct group_change; empty but for scans */
};

/* There is a view and a path for each side, and they must outlive the comparison. */
struct comparison *comparison_new(const struct view *const *views, char *const *paths);
void comparison_free(struct comparison *comparison);
DEFINE_AUTO(comparison, comparison_free)

/* A new array of struct finding: what grew between scans, and why figures may not compare well. */
GArray *comparison_findings(const struct comparison *comparison);

/* Whether a site that changed is "new", "gone" or "changed". */
const char *site_change_status(const struct site_change *change);

void diff_text_write(const struct comparison *comparison, FILE *out);
void diff_json_write(const struct comparison *comparison, FILE *out);
void diff_html_write(const struct comparison *comparison, FILE *out);

/* Writes "totals", "regions", "holders" and "kinds" into the open object. */
void comparison_json_figures(struct json_writer *json, const struct comparison *comparison);

/* As keys in JSON. */
extern const char *const side_names[SIDE_COUNT];
