/* The options of the commands that read profiles. Each group fills a struct view_options. */
#pragma once

#include "cli/command.h"
#include "report/view.h"

/* --process, --focus, --skip-frame, --suppressions, --symbols */
extern const struct option_spec filter_options[];
/* --metric, --top */
extern const struct option_spec ranking_options[];

/* --output, which fills a const char * instead */
extern const struct option_spec output_options[];

/* A view of a profile file. The view owns the profile. */
struct error *view_load(const char *path, const struct view_options *options, struct view **out);
/* Fails if writing the output, which may be NULL, would replace the profile. */
struct error *check_output_spares(const char *output_path, const char *profile_path);
