/* The profile file, described in docs/profile-format.md. */
#pragma once

#include "base/error.h"
#include "profile/profile.h"

/* Writes the whole profile. The stream's owner finds write errors when it commits. */
void profile_write(const struct profile *profile, FILE *stream);
struct error *profile_load(const char *path, struct profile **out);
