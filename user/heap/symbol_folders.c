#include "heap/symbol_folders.h"

#include <errno.h>

#include "heap/frames.h"

/* A stripped copy must not undo the work of a debug file that the trace had. */
static unsigned detail_of(const struct stacks *stacks, const struct location *location)
{
	const struct frame *frame =
		&g_array_index(stacks->frames, struct frame, location->first_frame);

	return 2 * (frame->function != NULL) + (frame->line != 0);
}

/* False if some of the names were garbage. */
static bool rename_module(struct profile *profile, uint32_t module, struct elf_file *file)
{
	struct stacks *stacks = &profile->stacks;
	bool is_sound = true;

	for (guint i = 0; i < stacks->locations->len; i++) {
		struct location *location = &g_array_index(stacks->locations, struct location, i);
		struct location renamed = *location;

		if (location->module != module)
			continue;
		is_sound &= frames_from_file(profile, &renamed, file);
		if (detail_of(stacks, &renamed) > detail_of(stacks, location))
			*location = renamed;
		else
			g_array_set_size(stacks->frames, renamed.first_frame);
	}
	return is_sound;
}

static enum naming_fault apply_to_module(struct profile *profile, uint32_t index,
					 const char *const *folders)
{
	const struct module *module = &g_array_index(profile->stacks.modules, struct module, index);
	const struct debug_search search = { .path = module->path, .folders = folders };
	AUTO(elf_file) *file = NULL;

	/* Nothing could show that a file is the right one. */
	if (!module->build_id)
		return FAULT_NONE;

	enum debug_status status = elf_open_build(module->build_id, &search, &file);

	if (file) {
		status = elf_find_debug_file(file, &search);
		if (!rename_module(profile, index, file))
			status = DEBUG_CORRUPT;
	}
	return naming_fault_of(status);
}

struct error *symbol_folders_apply(struct profile *profile, const char *const *folders)
{
	const guint count = profile->stacks.modules->len;
	g_autofree enum naming_fault *faults = g_new(enum naming_fault, count);

	if (!folders || !*folders)
		return NULL;
	for (const char *const *folder = folders; *folder; folder++)
		if (access(*folder, R_OK))
			return error_errno(errno, "cannot read symbols from %s", *folder);
	for (guint i = 0; i < count; i++)
		faults[i] = apply_to_module(profile, i, folders);
	frames_add_notices(profile, faults);
	return NULL;
}
