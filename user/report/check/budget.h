/* One limit of `heaptap check`: [REGION:]FIGURE=AMOUNT, =+AMOUNT or =+PERCENT%. */
#pragma once

#include "report/view/view.h"

enum budget_kind {
	BUDGET_ABSOLUTE,
	BUDGET_AMOUNT_MORE, /* than the baseline */
	BUDGET_PERCENT_MORE,
};

struct budget_figure {
	const char *name;
	enum metric metric; /* of the sites that answer for it; METRIC_NOT_CHOSEN if none do */
	bool is_bytes;
	size_t region_offset; /* of its struct spread; 0 if regions have none */
};

struct budget {
	char *name;   /* all before the = */
	char *region; /* or NULL */
	const struct budget_figure *figure;
	enum budget_kind kind;
	uint64_t amount;
	double percent;
};

/* Clear the budget even after a failure. */
struct error *budget_parse(const char *text, struct budget *out);
void budget_clear(struct budget *budget);

/* A total less what the filters hide, unless it is a peak; or a region's worst pass. */
struct error *budget_measure(const struct budget *budget, const struct view *view, uint64_t *out);
uint64_t budget_limit(const struct budget *budget, uint64_t baseline);

/* Whether it limits a whole process's peak, of the heap or of RSS. */
static inline bool budget_is_on_peak(const struct budget *budget)
{
	return budget->figure->metric == METRIC_BYTES_AT_PEAK && !budget->region;
}
