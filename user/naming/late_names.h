/* Names the frames of a finished profile, with files that were not at hand when it was made. */
#pragma once

#include "base/error.h"
#include "profile/profile.h"

/*
 * Uses the programs, libraries and debug files, under any name and anywhere below the folders, that
 * have a module's build id. The list ends with NULL.
 */
struct error *late_names_from_folders(struct profile *profile, const char *const *folders);
/*
 * For the modules that still lack names: uses this machine's debug files, then debuginfod's, and
 * names the packages to install for the rest. See debuginfod_fetch() for cancel_fd.
 */
void late_names_from_system(struct profile *profile, int cancel_fd);
