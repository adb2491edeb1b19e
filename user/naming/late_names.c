#include "naming/late_names.h"

#include "base/job.h"
#include "naming/debuginfod.h"
#include "naming/frames.h"
#include "naming/naming.h"
#include "naming/packages.h"

struct renaming {
	struct profile *profile;
	const char *const *folders; /* NULL to try only the modules that lack names */
	guint locations_done;
	bool has_found_any;
	bool has_found_in_folders;
};

/* A stripped copy must not undo the work of a debug file that the trace had. */
static unsigned detail_of(const struct stacks *stacks, const struct location *location)
{
	unsigned detail = 0;

	for (uint32_t i = 0; i < location->frame_count; i++) {
		const struct frame *frame =
			&g_array_index(stacks->frames, struct frame, location->first_frame + i);

		detail += 2 * (frame->function != NULL) + (frame->line != 0);
	}
	return detail;
}

/* Returns the number of damaged locations that had no better frames already. */
static unsigned rename_module(struct renaming *renaming, uint32_t module, struct elf_file *file)
{
	struct stacks *stacks = &renaming->profile->stacks;
	unsigned damaged = 0;
	bool has_improved = false;

	FOR_EACH(struct location, location, stacks->locations) {
		struct location renamed = *location;

		if (location->module != module)
			continue;

		const bool is_sound = frames_from_file(renaming->profile, &renamed, file);
		const unsigned had = detail_of(stacks, location), has = detail_of(stacks, &renamed);

		damaged += !is_sound && has >= had;
		has_improved |= has > had;
		if (has > had)
			*location = renamed;
		else
			g_array_set_size(stacks->frames, renamed.first_frame);
		job_set_progress(++renaming->locations_done, stacks->locations->len);
	}
	if (has_improved || damaged)
		frames_forget_damage(renaming->profile, module);
	return damaged;
}

static bool is_in_folders(const struct elf_file *file, const char *const *folders)
{
	for (; folders && *folders; folders++)
		if (g_str_has_prefix(elf_file_name(file), *folders))
			return true;
	return false;
}

static struct naming_outcome apply_to_module(struct renaming *renaming, uint32_t index)
{
	const struct module *module =
		&g_array_index(renaming->profile->stacks.modules, struct module, index);
	const struct debug_search search = { .path = module->path, .folders = renaming->folders };
	AUTO(elf_file) *file = NULL;

	/* Without a build id, nothing could show that a file is the right one. */
	if (!module->build_id)
		return (struct naming_outcome){ 0 };

	enum debug_status status = elf_open_build(module->build_id, &search, &file);

	if (!file)
		return (struct naming_outcome){ .fault = naming_fault_of(status)
								 ?: FAULT_NOT_IN_FOLDERS };
	renaming->has_found_any = true;
	renaming->has_found_in_folders |= is_in_folders(file, renaming->folders);
	status = elf_find_debug_file(file, &search);
	return (struct naming_outcome){ naming_fault_of(status),
					rename_module(renaming, index, file) };
}

/* A module that has names is worth a mention only if the folders were of no use at all. */
static bool is_missed(const struct renaming *renaming, enum module_detail detail)
{
	return renaming->folders && (detail == DETAIL_LACKING ||
				     (detail != DETAIL_LINES && !renaming->has_found_in_folders));
}

static void apply_to_all(void *context)
{
	struct renaming *renaming = context;
	const struct stacks *stacks = &renaming->profile->stacks;
	g_autofree enum module_detail *details = frames_detail(stacks);
	g_autofree struct naming_outcome *outcomes =
		g_new0(struct naming_outcome, stacks->modules->len);

	job_set_progress(0, stacks->locations->len);
	for (guint i = 0; i < stacks->modules->len; i++)
		if (renaming->folders || details[i] == DETAIL_LACKING)
			outcomes[i] = apply_to_module(renaming, i);
	for (guint i = 0; i < stacks->modules->len; i++)
		if (outcomes[i].fault == FAULT_NOT_IN_FOLDERS && !is_missed(renaming, details[i]))
			outcomes[i].fault = FAULT_NONE;
	if (renaming->folders || renaming->has_found_any)
		frames_add_notices(renaming->profile, outcomes);
}

static void rename_modules(struct profile *profile, const char *const *folders)
{
	struct renaming renaming = { .profile = profile, .folders = folders };
	struct job job = { 0 };

	job_start(&job, apply_to_all, &renaming);
	job_wait_showing(&job, NAMING_PROGRESS);
}

struct error *late_names_from_folders(struct profile *profile, const char *const *folders)
{
	TRY(debug_folders_check(folders));
	rename_modules(profile, folders);
	return NULL;
}

/* An array of struct module. */
static GArray *list_unnamed(const struct stacks *stacks)
{
	GArray *unnamed = g_array_new(FALSE, FALSE, sizeof(struct module));
	g_autofree enum module_detail *details = frames_detail(stacks);

	for (guint i = 0; i < stacks->modules->len; i++) {
		const struct module *module = &g_array_index(stacks->modules, struct module, i);

		if (details[i] == DETAIL_LACKING && module->build_id)
			g_array_append_vals(unnamed, module, 1);
	}
	return unnamed;
}

/* Brings the list up to date, too. */
static void rename_unnamed(struct profile *profile, GArray **unnamed)
{
	rename_modules(profile, NULL);
	g_array_unref(*unnamed);
	*unnamed = list_unnamed(&profile->stacks);
}

void late_names_from_system(struct profile *profile, int cancel_fd)
{
	g_autoptr(GArray) unnamed = list_unnamed(&profile->stacks);

	if (!unnamed->len)
		return;
	rename_unnamed(profile, &unnamed);
	if (debuginfod_fetch(unnamed, cancel_fd))
		rename_unnamed(profile, &unnamed);
	packages_add_notice(profile, unnamed);
}
