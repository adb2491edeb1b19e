/* What the commands that read profiles share. */
#pragma once

#include "base/output.h"
#include "cli/command.h"
#include "report/view/view.h"

#define STACK_FORMAT_NAMES "text|json|html|pprof|folded"
#define REPORT_FORMAT_NAMES STACK_FORMAT_NAMES "|art|eventlog"

struct report_format {
	void (*write)(const struct view *view, FILE *out);
	bool applies_top; /* itself, rather than take a view with only the top sites */
	bool is_binary;
};

/* In the order of REPORT_FORMAT_NAMES. */
extern const struct report_format report_formats[];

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

/* The folders of --symbols as a new list that ends with NULL; NULL if there are none. */
const char **symbol_folders_list(const GPtrArray *folders);
/* A view of a profile file. The view is never freed, since freeing a large one is slow. */
struct error *view_load(const char *path, const struct view_options *options, struct view **out);
/* Opens --output, unless that would replace one of the profiles, which end with NULL. */
struct error *report_output_open(const struct report_settings *settings, char *const *profile_paths,
				 struct output **out);
