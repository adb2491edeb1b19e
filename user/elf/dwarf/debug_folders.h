/* The ELF files anywhere under a folder of the user's. Each folder is walked once. */
#pragma once

#include <glib.h>

/* The paths of the files that have this build id, or this base name; or NULL. Never freed. */
const GPtrArray *debug_folder_files(const char *folder, const char *build_id_or_name);
