#include "heap/symbol_folders.h"

#include <errno.h>
#include <fts.h>

#include "heap/frames.h"

struct search {
	struct profile *profile;
	enum naming_fault *faults; /* by module */
	bool *is_matched;	   /* by module */
};

/* A stripped file has the same build id as its debug file, and must not undo its work. */
static unsigned detail_of(const struct stacks *stacks, const struct location *location)
{
	const struct frame *frame =
		&g_array_index(stacks->frames, struct frame, location->first_frame);

	return 2 * (frame->function != NULL) + (frame->line != 0);
}

static void rename_module(struct profile *profile, uint32_t module, struct elf_file *file)
{
	struct stacks *stacks = &profile->stacks;

	for (guint i = 0; i < stacks->locations->len; i++) {
		struct location *location = &g_array_index(stacks->locations, struct location, i);
		struct location renamed = *location;

		if (location->module != module)
			continue;
		frames_from_file(profile, &renamed, file);
		if (detail_of(stacks, &renamed) > detail_of(stacks, location))
			*location = renamed;
		else
			g_array_set_size(stacks->frames, renamed.first_frame);
	}
}

/* Whether a file is named as if it belonged to the module: libfoo.so, libfoo.so.debug. */
static bool is_namesake(const struct module *module, const char *name)
{
	g_autofree char *own = g_path_get_basename(module->path);
	g_autofree char *debug = g_strconcat(own, ".debug", NULL);

	return g_str_equal(name, own) || g_str_equal(name, debug);
}

static void try_file(struct search *search, const FTSENT *entry)
{
	const GArray *modules = search->profile->stacks.modules;
	AUTO(elf_file) *file = NULL;
	const bool is_elf = !failed(elf_file_open(entry->fts_path, &file));
	const char *build_id = is_elf ? elf_file_build_id(file) : NULL;

	for (guint i = 0; i < modules->len; i++) {
		const struct module *module = &g_array_index(modules, struct module, i);

		if (build_id && g_strcmp0(build_id, module->build_id) == 0) {
			rename_module(search->profile, i, file);
			search->is_matched[i] = true;
			search->faults[i] = FAULT_NONE;
		} else if (!search->is_matched[i] && is_namesake(module, entry->fts_name)) {
			search->faults[i] = is_elf ? FAULT_MISMATCHED : FAULT_CORRUPT;
		}
	}
}

static struct error *search_folder(struct search *search, const char *folder)
{
	char *const roots[] = { (char *)folder, NULL };

	if (access(folder, R_OK))
		return error_errno(errno, "cannot read symbols from %s", folder);

	/* Symbol stores are often made of links. */
	FTS *walk = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR, NULL);

	if (!walk)
		return error_errno(errno, "cannot read symbols from %s", folder);
	for (const FTSENT *entry; (entry = fts_read(walk));)
		if (entry->fts_info == FTS_F)
			try_file(search, entry);
	fts_close(walk);
	return NULL;
}

struct error *symbol_folders_apply(struct profile *profile, const char *const *folders)
{
	const guint count = profile->stacks.modules->len;
	g_autofree enum naming_fault *faults = g_new0(enum naming_fault, count);
	g_autofree bool *is_matched = g_new0(bool, count);
	struct search search = { profile, faults, is_matched };

	if (!folders || !*folders)
		return NULL;
	for (; *folders; folders++)
		TRY(search_folder(&search, *folders));
	frames_add_notices(profile, faults);
	return NULL;
}
