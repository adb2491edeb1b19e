/* What the commands that read profiles share. */
#pragma once

#include "base/output.h"
#include "cli/command.h"
#include "report/view/view.h"

/* The settings of report and diff. */
struct report_settings {
	int format;
	const char *output_path;
	struct view_options view;
};

/* --output, --metric and --top, which fill a struct report_settings. */
extern const struct option_spec report_options[];
/* --process, --focus, --skip-frame, --suppressions and --symbols: a struct view_options. */
extern const struct option_spec filter_options[];

#define REPORT_OPTION_GROUPS(own)                                              \
	{                                                                      \
		{ own, 0 }, { report_options, 0 },                             \
		{                                                              \
			filter_options, offsetof(struct report_settings, view) \
		}                                                              \
	}

/* A view of a profile file. The view is never freed, since freeing a large one is slow. */
struct error *view_load(const char *path, const struct view_options *options, struct view **out);
/* Opens --output, unless that would replace one of the profiles, which end with NULL. */
struct error *report_output_open(const struct report_settings *settings, char *const *profile_paths,
				 struct output **out);
