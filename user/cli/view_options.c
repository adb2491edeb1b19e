#include "cli/view_options.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/address_limit.h"
#include "heap/growth/process_verdict.h"
#include "naming/late_names.h"
#include "profile/file.h"
#include "report/export/formats.h"
#include "report/html/html.h"
#include "report/text/text.h"

#define HUGE_HEAP_BYTES (256 * MIB)
#define OUTPUT_BUFFER_BYTES (128 * KIB)

const struct report_format report_formats[] = {
	{ .write = text_write, .applies_top = true },
	{ .write = json_report_write },
	{ .write = html_write },
	{ .write = pprof_write, .is_binary = true },
	{ .write = folded_write },
	{ .write = art_write },
	{ .write = eventlog_write, .is_binary = true },
};

#define FIELD(name) offsetof(struct view_options, name)

const struct option_spec filter_options[] = {
	{ "process", 0, OPTION_LIST, FIELD(processes), "PID|NAME",
	  .help = "Only this process; may be repeated, as may the next four" },
	{ "focus", 0, OPTION_LIST, FIELD(focus), "PATTERN",
	  .help = "Only stacks through a matching function, file or module" },
	{ "skip-frame", 0, OPTION_LIST, FIELD(skip_frames), "FUNCTION",
	  .help = "An allocator wrapper of your own: blame its callers" },
	{ "suppressions", 0, OPTION_LIST, FIELD(suppressions), "FILE",
	  .help = "Hide the sites that a LeakSanitizer file lists" },
	{ "symbols", 0, OPTION_LIST, FIELD(symbol_folders), "DIR",
	  .help = "Name frames from the programs and debug files under this folder" },
	{ 0 },
};

const struct option_spec report_options[] = {
	{ "output", 'o', OPTION_TEXT, offsetof(struct report_settings, output_path), "FILE",
	  .help = "Write to this file, not to standard output" },
	{ "metric", 0, OPTION_CHOICE, offsetof(struct report_settings, view.metric), METRIC_NAMES,
	  .help = "What to rank and weigh the sites by" },
	{ "top", 0, OPTION_COUNT, offsetof(struct report_settings, view.top), "N",
	  .help = "How many sites to list", .must_be_positive = true },
	{ 0 },
};

/*
 * Page faults and TLB misses are a third of the time that a large profile takes. So malloc is told
 * to keep to one stretch of addresses, and the kernel that it may back that with huge pages.
 */
static void prefer_huge_pages(void)
{
	char *start = sbrk(0);

	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TOP_PAD, HUGE_HEAP_BYTES);

	void *volatile more_than_is_left = malloc(MIB);

	free(more_than_is_left);
	start -= (uintptr_t)start % getpagesize();
	madvise(start, (char *)sbrk(0) - start, MADV_HUGEPAGE);
}

const char **symbol_folders_list(const GPtrArray *folders)
{
	return folders ? memcpy(g_new0(const char *, folders->len + 1), folders->pdata,
				folders->len * sizeof(const char *))
		       : NULL;
}

struct error *view_load(const char *path, const struct view_options *options, struct view **out)
{
	g_autofree const char **folders = symbol_folders_list(options->symbol_folders);
	AUTO(profile) *profile = NULL;

	if (address_limit_room() == NO_ADDRESS_LIMIT)
		prefer_huge_pages();
	TRY(profile_load(path, &profile));
	growth_complete_old_profile(profile);
	TRY(folders ? late_names_from_folders(profile, folders) : NULL);
	late_names_from_system(profile, -1);
	TRY(view_new(profile, options, out));
	(*out)->owned_profile = g_steal_pointer(&profile);
	return NULL;
}

static bool is_same_file(const char *path, const char *other_path)
{
	struct stat file;
	struct stat other;

	return !stat(path, &file) && !stat(other_path, &other) && S_ISREG(file.st_mode) &&
	       file.st_dev == other.st_dev && file.st_ino == other.st_ino;
}

struct error *report_output_open(const struct report_settings *settings, char *const *profile_paths,
				 struct output **out)
{
	/* With stdio's own 4 KiB, a large report spends a third of its time in write(). */
	static char buffer[OUTPUT_BUFFER_BYTES];

	for (; settings->output_path && *profile_paths; profile_paths++)
		if (is_same_file(settings->output_path, *profile_paths))
			return error_usage("the output would replace %s", *profile_paths);
	TRY(output_open(settings->output_path, out));
	setvbuf(output_stream(*out), buffer, _IOFBF, sizeof(buffer));
	return NULL;
}
