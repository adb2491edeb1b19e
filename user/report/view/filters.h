/* The patterns of --focus, --skip-frame and --suppressions. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

enum filter_match {
	MATCHES_FOCUS = 1 << 0,
	MATCHES_SKIP = 1 << 1,
	MATCHES_SUPPRESSION = 1 << 2,
};

struct filters;

/* The lists hold const char *, and may be NULL. */
struct error *filters_new(const GPtrArray *focus, const GPtrArray *skip_frames,
			  const GPtrArray *suppression_paths, struct filters **out);
void filters_free(struct filters *filters);
DEFINE_AUTO(filters, filters_free)

bool filters_have_focus(const struct filters *filters);

/* These return a set of enum filter_match. */
unsigned filters_match_function(const struct filters *filters, const char *function);
unsigned filters_match_path(const struct filters *filters, const char *path);

/* For the names that LeakSanitizer has in a stack and heaptap does not show. */
bool filters_suppress(const struct filters *filters, const char *name);
