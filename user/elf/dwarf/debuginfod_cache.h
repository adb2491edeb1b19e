/* The files that debuginfod's clients have downloaded. They count only if DEBUGINFOD_URLS is set.
 */
#pragma once

#include <stdbool.h>

bool debuginfod_is_wanted(void);
/* A new path, or NULL if debuginfod is not wanted or the environment names no such folder. */
char *debuginfod_cache_folder(void);
/* A new path, or NULL if the cache has no debug file for this build. */
char *debuginfod_cached_file(const char *build_id);
/* A profile may hold any text in the place of a build id. */
bool is_build_id(const char *text);
