/* Names the frames of a saved profile, with files that were not at hand when it was made. */
#pragma once

#include "base/error.h"
#include "profile/profile.h"

/*
 * Uses the programs, libraries and debug files, under any name and anywhere below the folders, that
 * have a module's build id. The list ends with NULL.
 */
struct error *symbol_folders_apply(struct profile *profile, const char *const *folders);
