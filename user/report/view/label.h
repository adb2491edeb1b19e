/* A stack on one line: "put cache.cc:52 (via operator new) < fetch store.cc:203". */
#pragma once

#include "report/view/call_tree.h"

/* With as many callers as fit. The caller frees it. */
char *call_label(const struct view_call *call, size_t columns);
/* For a row in a list of struct view_call: it also has the caller that tells it from the others. */
char *call_label_in_list(const GArray *calls, guint row, size_t columns);
