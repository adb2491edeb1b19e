/* LeakSanitizer's suppression files. */
#pragma once

#include "base/error.h"

/* An empty array of rules. */
GPtrArray *suppressions_new(void);
struct error *suppressions_load(const char *path, GPtrArray *rules);
/* The name is that of a function, file or module. */
bool suppressions_match(const GPtrArray *rules, const char *name);
