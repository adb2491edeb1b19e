#include "heap/naming.h"

#include "base/job.h"
#include "elf/symbols.h"
#include "heap/frames.h"

/* Our own handle on a module's file, since the table's is in use on another thread. */
struct source {
	struct elf_file *file; /* or NULL */
	struct naming_outcome outcome;
};

struct namer {
	GArray *sources;       /* struct source, by module */
	struct profile *known; /* holds the locations that have been named, and their frames */
};

struct naming_job {
	struct namer *namer;
	struct profile *profile;
	GArray *modules; /* struct code_module */
	GArray *places;	 /* struct code_place */
};

static void clear_source(void *element)
{
	elf_file_close(((struct source *)element)->file);
}

struct namer *namer_new(void)
{
	struct namer *namer = g_new(struct namer, 1);

	namer->sources = g_array_new(FALSE, FALSE, sizeof(struct source));
	g_array_set_clear_func(namer->sources, clear_source);
	namer->known = profile_new();
	return namer;
}

void namer_free(struct namer *namer)
{
	if (!namer)
		return;
	g_array_unref(namer->sources);
	profile_free(namer->known);
	g_free(namer);
}

struct naming_job *naming_job_new(struct namer *namer, struct profile *profile, GArray *modules,
				  GArray *places)
{
	struct naming_job *job = g_new(struct naming_job, 1);

	*job = (struct naming_job){ namer, profile, g_array_copy(modules), g_array_copy(places) };
	return job;
}

static int open_as_target(const char *path, void *root)
{
	return target_open(root, path);
}

static struct source open_source(const struct object *object)
{
	const struct debug_search search = { .path = object->path,
					     .open = open_as_target,
					     .context = object->root };
	struct source source = { 0 };

	if (!object->elf || failed(elf_file_reopen(object->elf, &source.file)))
		return (struct source){ .outcome.fault = FAULT_UNREADABLE };
	source.outcome.fault = naming_fault_of(elf_find_debug_file(source.file, &search));
	return source;
}

static void add_modules(const struct naming_job *job)
{
	GArray *sources = job->namer->sources;

	for (guint i = 0; i < job->modules->len; i++) {
		const struct code_module *code =
			&g_array_index(job->modules, struct code_module, i);
		const struct module module = { profile_string(job->profile, code->object->path),
					       profile_string(job->profile, code->build_id) };

		g_array_append_val(job->profile->stacks.modules, module);
		if (i == sources->len) {
			const struct source opened = open_source(code->object);

			g_array_append_val(sources, opened);
		}

		struct source *source = &g_array_index(sources, struct source, i);

		if (source->file && !object_is_intact(code->object)) {
			clear_source(source);
			*source = (struct source){ .outcome.fault = FAULT_UNREADABLE };
		}
	}
}

/* NULL if the place lies in no file that can be read. */
static struct source *source_of(const struct namer *namer, const struct code_place *place)
{
	if (place->module == NO_MODULE)
		return NULL;

	struct source *source = &g_array_index(namer->sources, struct source, place->module);

	return source->file ? source : NULL;
}

static void name_new_places(struct namer *namer, const GArray *places)
{
	GArray *locations = namer->known->stacks.locations;

	for (guint i = locations->len; i < places->len; i++) {
		const struct source *source =
			source_of(namer, &g_array_index(places, struct code_place, i));

		if (source)
			elf_expect_lookups(source->file, 1);
	}
	while (locations->len < places->len) {
		const struct code_place *place =
			&g_array_index(places, struct code_place, locations->len);
		struct location location = { .module = place->module, .address = place->address };
		struct source *source = source_of(namer, place);

		if (!source)
			frames_from_name(namer->known, &location, NULL);
		else if (!frames_from_file(namer->known, &location, source->file))
			source->outcome.damaged_locations++;
		g_array_append_val(locations, location);
		job_set_progress(locations->len, places->len);
	}
}

static void add_locations(const struct naming_job *job)
{
	const struct profile *known = job->namer->known;

	for (guint i = 0; i < job->places->len; i++) {
		const struct code_place *place = &g_array_index(job->places, struct code_place, i);
		const struct location *original =
			&g_array_index(known->stacks.locations, struct location, i);
		struct location location = *original;

		if (place->name)
			frames_from_name(job->profile, &location, place->name);
		else
			frames_from_profile(job->profile, &location, known, original);
		g_array_append_val(job->profile->stacks.locations, location);
	}
}

void naming_job_run(struct naming_job *job)
{
	g_autofree struct naming_outcome *outcomes =
		g_new(struct naming_outcome, job->modules->len);

	job_set_progress(0, job->places->len);
	add_modules(job);
	name_new_places(job->namer, job->places);
	add_locations(job);
	for (guint i = 0; i < job->modules->len; i++)
		outcomes[i] = g_array_index(job->namer->sources, struct source, i).outcome;
	frames_add_notices(job->profile, outcomes);
	g_array_unref(job->modules);
	g_array_unref(job->places);
	g_free(job);
}
