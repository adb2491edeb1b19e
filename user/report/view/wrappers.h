/* Code that allocates on behalf of its caller, and so is never the one to blame. */
#pragma once

#include <stdbool.h>

/* Takes a short name. */
bool function_is_wrapper(const char *name);
/* Takes the path of a source file or of a module: all of a standard library counts. */
bool path_is_wrapper(const char *path);
