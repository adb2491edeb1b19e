#include "cli/view_options.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "heap/symbol_folders.h"
#include "profile/file.h"

#define HUGE_HEAP_BYTES (256 * MIB)
#define FIELD(name) offsetof(struct view_options, name)

const struct option_spec filter_options[] = {
	{ .name = "process",
	  .type = OPTION_LIST,
	  .offset = FIELD(processes),
	  .value_name = "PID|NAME",
	  .help = "only this process; may be repeated, as may the next four" },
	{ .name = "focus",
	  .type = OPTION_LIST,
	  .offset = FIELD(focus),
	  .value_name = "PATTERN",
	  .help = "only stacks through a matching function, file or module" },
	{ .name = "skip-frame",
	  .type = OPTION_LIST,
	  .offset = FIELD(skip_frames),
	  .value_name = "FUNCTION",
	  .help = "an allocator wrapper of your own: blame its callers" },
	{ .name = "suppressions",
	  .type = OPTION_LIST,
	  .offset = FIELD(suppressions),
	  .value_name = "FILE",
	  .help = "hide the sites that a LeakSanitizer file lists" },
	{ .name = "symbols",
	  .type = OPTION_LIST,
	  .offset = FIELD(symbol_folders),
	  .value_name = "DIR",
	  .help = "name frames from the programs and debug files under this folder" },
	{ 0 },
};

const struct option_spec output_options[] = {
	{ .name = "output",
	  .letter = 'o',
	  .type = OPTION_TEXT,
	  .value_name = "FILE",
	  .help = "write to this file, not to standard output" },
	{ 0 },
};

const struct option_spec ranking_options[] = {
	{ .name = "metric",
	  .type = OPTION_CHOICE,
	  .offset = FIELD(metric),
	  .value_name = METRIC_NAMES,
	  .help = "what to rank and weigh the sites by" },
	{ .name = "top",
	  .type = OPTION_COUNT,
	  .offset = FIELD(top),
	  .value_name = "N",
	  .help = "how many sites to list",
	  .must_be_positive = true },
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

struct error *view_load(const char *path, const struct view_options *options, struct view **out)
{
	const GPtrArray *folders = options ? options->symbol_folders : NULL;
	AUTO(profile) *profile = NULL;

	prefer_huge_pages();
	TRY(profile_load(path, &profile));
	if (folders) {
		g_autofree const char **list = g_new0(const char *, folders->len + 1);

		memcpy(list, folders->pdata, folders->len * sizeof(*list));
		TRY(symbol_folders_apply(profile, list));
	}
	TRY(view_new(profile, options, out));
	(*out)->owned_profile = g_steal_pointer(&profile);
	return NULL;
}

struct error *check_output_spares(const char *output_path, const char *profile_path)
{
	struct stat output;
	struct stat profile;

	if (output_path && !stat(output_path, &output) && !stat(profile_path, &profile) &&
	    S_ISREG(output.st_mode) && output.st_dev == profile.st_dev &&
	    output.st_ino == profile.st_ino)
		return error_usage("the output would replace the profile %s", profile_path);
	return NULL;
}
