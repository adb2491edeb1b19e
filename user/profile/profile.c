#include "profile/profile.h"

#include "base/text.h"
#include "profile/notices.h"

#define NEW_ARRAY(type) g_array_new(FALSE, TRUE, sizeof(type))

static void clear_site(void *element)
{
	struct site *site = element;

	histogram_clear(&site->sizes);
	histogram_clear(&site->lifetimes);
}

static void clear_region(void *element)
{
	struct region *region = element;

	histogram_clear(&region->sizes);
}

static void free_process(void *element)
{
	struct process *process = element;

	histogram_clear(&process->allocation_sizes);
	histogram_clear(&process->free_sizes);
	histogram_clear(&process->lock_waits.lengths);
	g_array_unref(process->lock_waits.sites);
	g_array_unref(process->lock_waits.samples);
	g_array_unref(process->timeline);
	g_array_unref(process->threads);
	g_array_unref(process->regions);
	g_array_unref(process->region_sites);
	g_array_unref(process->sites);
	g_array_unref(process->map_sites);
	memory_reading_clear(&process->memory);
	histogram_clear(&process->scan.sizes);
	g_array_unref(process->scan.kinds);
	g_array_unref(process->scan.holders);
	g_free(process);
}

struct profile *profile_new(void)
{
	struct profile *profile = g_new0(struct profile, 1);

	profile->notices = g_array_new(FALSE, FALSE, sizeof(struct notice));
	profile->processes = g_ptr_array_new_with_free_func(free_process);
	profile->stacks = (struct stacks){
		.modules = NEW_ARRAY(struct module),
		.frames = NEW_ARRAY(struct frame),
		.locations = NEW_ARRAY(struct location),
		.nodes = g_array_set_size(NEW_ARRAY(struct stack_node), NO_STACK + 1),
	};
	profile->strings = g_string_chunk_new(16384);
	return profile;
}

void profile_free(struct profile *profile)
{
	if (!profile)
		return;
	g_array_unref(profile->notices);
	g_ptr_array_unref(profile->processes);
	g_array_unref(profile->stacks.modules);
	g_array_unref(profile->stacks.frames);
	g_array_unref(profile->stacks.locations);
	g_array_unref(profile->stacks.nodes);
	g_string_chunk_free(profile->strings);
	g_free(profile);
}

const char *profile_string(struct profile *profile, const char *text)
{
	return text ? g_string_chunk_insert_const(profile->strings, text) : NULL;
}

static struct process *append_process(struct profile *profile, const struct process *figures)
{
	struct process *process = g_memdup2(figures, sizeof(*figures));

	process->lock_waits.sites = NEW_ARRAY(struct wait_site);
	process->lock_waits.samples = NEW_ARRAY(struct wait_sample);
	process->timeline = NEW_ARRAY(struct timeline_sample);
	process->threads = NEW_ARRAY(struct thread_totals);
	process->regions = NEW_ARRAY(struct region);
	process->region_sites = NEW_ARRAY(struct region_site);
	process->sites = NEW_ARRAY(struct site);
	process->map_sites = NEW_ARRAY(struct map_site);
	process->memory.mappings = NEW_ARRAY(struct memory_group);
	process->memory.descriptors = NEW_ARRAY(struct memory_group);
	process->scan.kinds = NEW_ARRAY(struct block_group);
	process->scan.holders = NEW_ARRAY(struct block_group);
	g_array_set_clear_func(process->regions, clear_region);
	g_array_set_clear_func(process->sites, clear_site);
	g_ptr_array_add(profile->processes, process);
	return process;
}

struct process *profile_add_process(struct profile *profile)
{
	return append_process(
		profile, &(struct process){ .name = "", .command = "", .totals = ZERO_TOTALS });
}

static void append_all(GArray *to, const GArray *from)
{
	g_array_append_vals(to, from->data, from->len);
}

static void copy_groups(struct profile *profile, GArray *to, const GArray *from)
{
	append_all(to, from);
	FOR_EACH(struct block_group, group, to)
		group->name = profile_string(profile, group->name);
}

struct process *profile_copy_process(struct profile *profile, const struct process *process)
{
	struct process *copy = append_process(profile, process);

	copy->name = profile_string(profile, process->name);
	copy->command = profile_string(profile, process->command);
	copy->untraced_reason = profile_string(profile, process->untraced_reason);
	copy->allocation_sizes = histogram_copy(&process->allocation_sizes);
	copy->free_sizes = histogram_copy(&process->free_sizes);
	copy->lock_waits.lengths = histogram_copy(&process->lock_waits.lengths);
	append_all(copy->lock_waits.sites, process->lock_waits.sites);
	append_all(copy->lock_waits.samples, process->lock_waits.samples);
	append_all(copy->timeline, process->timeline);
	append_all(copy->threads, process->threads);
	append_all(copy->regions, process->regions);
	append_all(copy->region_sites, process->region_sites);
	append_all(copy->sites, process->sites);
	append_all(copy->map_sites, process->map_sites);
	append_all(copy->memory.mappings, process->memory.mappings);
	append_all(copy->memory.descriptors, process->memory.descriptors);
	copy->memory.cgroup.path = profile_string(profile, process->memory.cgroup.path);
	copy->scan.runtime = profile_string(profile, process->scan.runtime);
	copy->scan.sizes = histogram_copy(&process->scan.sizes);
	copy_groups(profile, copy->scan.kinds, process->scan.kinds);
	copy_groups(profile, copy->scan.holders, process->scan.holders);
	FOR_EACH(struct region, region, copy->regions)
		region->sizes = histogram_copy(&region->sizes);
	FOR_EACH(struct site, site, copy->sites) {
		site->sizes = histogram_copy(&site->sizes);
		site->lifetimes = histogram_copy(&site->lifetimes);
		site->holder = profile_string(profile, site->holder);
	}
	return copy;
}

bool loss_spoils_totals(enum loss loss)
{
	return loss < LOSS_STACK_DROPPED;
}

bool profile_is_complete(const struct profile *profile)
{
	for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
		if (profile->losses[loss] && loss_spoils_totals(loss))
			return false;
	for (guint i = 0; i < profile->processes->len; i++) {
		const struct process *process = profile->processes->pdata[i];

		if (process->untraced_reason || figure_or_zero(process->scan.unparsed_bytes))
			return false;
	}
	return true;
}

bool profile_is_estimated(const struct profile *profile)
{
	return profile->sample_bytes || profile->totals_estimated;
}
