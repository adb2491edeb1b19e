/* LeakSanitizer's suppression files. */
#pragma once

#include "base/error.h"

/* Adds a GPatternSpec for each rule. It is to be matched against functions, files and modules. */
struct error *suppressions_load(const char *path, GPtrArray *patterns);
