#include "naming/symbol_folders.h"

#include "base/job.h"
#include "naming/frames.h"
#include "naming/naming.h"

struct renaming {
	struct profile *profile;
	const char *const *folders;
	guint locations_done;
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

static struct naming_outcome apply_to_module(struct renaming *renaming, uint32_t index)
{
	const struct module *module =
		&g_array_index(renaming->profile->stacks.modules, struct module, index);
	const struct debug_search search = { .path = module->path, .folders = renaming->folders };
	AUTO(elf_file) *file = NULL;
	/* Without a build id, nothing could show that a file is the right one. */
	enum debug_status status =
		module->build_id ? elf_open_build(module->build_id, &search, &file) : DEBUG_ABSENT;

	if (file)
		status = elf_find_debug_file(file, &search);
	return (struct naming_outcome){ naming_fault_of(status),
					file ? rename_module(renaming, index, file) : 0 };
}

static void apply_to_all(void *context)
{
	struct renaming *renaming = context;
	const struct stacks *stacks = &renaming->profile->stacks;
	g_autofree struct naming_outcome *outcomes =
		g_new(struct naming_outcome, stacks->modules->len);

	job_set_progress(0, stacks->locations->len);
	for (guint i = 0; i < stacks->modules->len; i++)
		outcomes[i] = apply_to_module(renaming, i);
	frames_add_notices(renaming->profile, outcomes);
}

struct error *symbol_folders_apply(struct profile *profile, const char *const *folders)
{
	struct renaming renaming = { .profile = profile, .folders = folders };
	struct job job = { 0 };

	if (!folders || !*folders)
		return NULL;
	TRY(debug_folders_check(folders));
	job_start(&job, apply_to_all, &renaming);
	job_wait_showing(&job, NAMING_PROGRESS);
	return NULL;
}
