#include "naming/naming.h"

#include "base/each.h"
#include "base/job.h"

struct naming_job {
	struct profile *profile;
	GArray *modules; /* struct code_module */
	GArray *unnamed; /* struct unnamed_location */
};

struct naming_job *naming_job_new(struct profile *profile, GArray *modules, GArray *unnamed)
{
	struct naming_job *job = g_new(struct naming_job, 1);

	*job = (struct naming_job){ profile, g_array_copy(modules), g_array_copy(unnamed) };
	return job;
}

static void add_modules(const struct naming_job *job)
{
	FOR_EACH(const struct code_module, code, job->modules) {
		const struct module module = { profile_string(job->profile, code->object->path),
					       profile_string(job->profile, code->build_id),
					       profile_string(job->profile, code->soname) };

		g_array_append_val(job->profile->stacks.modules, module);
	}
}

static struct module_names *names_of(const struct naming_job *job, uint32_t module)
{
	return g_array_index(job->modules, struct code_module, module).names;
}

static void add_locations(const struct naming_job *job)
{
	GArray *locations = job->profile->stacks.locations;

	FOR_EACH(const struct unnamed_location, wanted, job->unnamed) {
		struct location location = { .module = wanted->module, .address = wanted->address };

		job_set_progress(locations->len, job->unnamed->len);
		if (wanted->frame)
			frames_from_frame(job->profile, &location, wanted->frame);
		else if (wanted->name || wanted->module == NO_MODULE)
			frames_from_name(job->profile, &location, wanted->name);
		else
			module_names_copy(names_of(job, wanted->module), wanted->index,
					  job->profile, &location);
		g_array_append_val(locations, location);
	}
}

void naming_job_run(struct naming_job *job)
{
	g_autofree struct naming_outcome *outcomes =
		g_new(struct naming_outcome, job->modules->len);

	add_modules(job);
	add_locations(job);
	for (guint i = 0; i < job->modules->len; i++)
		outcomes[i] = module_names_outcome(names_of(job, i));
	frames_add_notices(job->profile, outcomes);
	g_array_unref(job->modules);
	g_array_unref(job->unnamed);
	g_free(job);
}
