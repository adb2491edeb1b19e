#include "memory/footprint/cgroup.h"

#include "base/keyed_number.h"
#include "target/cgroups.h"

/* Version 1 writes "no limit" as a number near 2^63. */
#define NO_LIMIT (UINT64_C(1) << 62)

/* The names of files, and of keys in memory.stat. */
static const struct cgroup_version {
	const char *limit;
	const char *used;
	const char *kernel; /* NULL if memory.stat has it */
	const char *anonymous_key;
	const char *shared_key;
	const char *active_cache_key;
	const char *inactive_cache_key;
} versions[] = {
	{ "memory.max", "memory.current", NULL, "\nanon ", "\nshmem ", "\nactive_file ",
	  "\ninactive_file " },
	{ "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.kmem.usage_in_bytes",
	  "\ntotal_rss ", "\ntotal_shmem ", "\ntotal_active_file ", "\ntotal_inactive_file " },
};

static struct figure read_figure(const char *folder, const char *name)
{
	g_autofree char *path = g_build_filename(folder, name, NULL);

	return figure_of(file_number_after(path, "", UNMEASURED));
}

/* With a line break before its first key too. */
static char *read_stat(const char *folder)
{
	g_autofree char *path = g_build_filename(folder, "memory.stat", NULL);
	g_autofree char *text = NULL;

	g_file_get_contents(path, &text, NULL, NULL);
	return g_strconcat("\n", text, NULL);
}

static struct figure stat_figure(const char *stat, const char *key)
{
	return figure_of(number_after(stat, key, UNMEASURED));
}

/* Before Linux 5.18 there are only the parts. Socket buffers are never in the sum. */
static uint64_t kernel_bytes_in(const char *stat)
{
	const uint64_t parts =
		number_after(stat, "\nslab ", 0) + number_after(stat, "\nkernel_stack ", 0) +
		number_after(stat, "\npagetables ", 0) + number_after(stat, "\npercpu ", 0);

	return number_after(stat, "\nkernel ", parts) + number_after(stat, "\nsock ", 0);
}

/* Reads no further, and returns false, unless the cgroup has a limit. */
static bool read_cgroup(const char *path, struct cgroup_memory *cgroup, struct figure *held_bytes)
{
	g_autofree char *folder = cgroup_memory_folder(path);

	for (size_t i = 0; folder && i < G_N_ELEMENTS(versions); i++) {
		const struct cgroup_version *version = &versions[i];
		const struct figure limit_bytes = read_figure(folder, version->limit);

		if (figure_or(limit_bytes, NO_LIMIT) >= NO_LIMIT)
			continue;

		g_autofree char *stat = read_stat(folder);

		*cgroup = (struct cgroup_memory){
			.path = g_intern_string(path),
			.limit_bytes = limit_bytes,
			.used_bytes = read_figure(folder, version->used),
			.anonymous_bytes = stat_figure(stat, version->anonymous_key),
			.shared_bytes = stat_figure(stat, version->shared_key),
			.page_cache_bytes =
				figure_add(stat_figure(stat, version->active_cache_key),
					   stat_figure(stat, version->inactive_cache_key)),
			.kernel_bytes = version->kernel ? read_figure(folder, version->kernel)
							: figure_of(kernel_bytes_in(stat)),
		};

		/* Version 1 does not tell the kernel's caches from the rest, so this is 0 there. */
		const uint64_t kernel = kernel_bytes_in(stat);
		const uint64_t caches = number_after(stat, "\nslab_reclaimable ", 0);

		*held_bytes = figure_add(figure_add(cgroup->anonymous_bytes, cgroup->shared_bytes),
					 figure_of(kernel - MIN(kernel, caches)));
		return true;
	}
	return false;
}

struct cgroup_memory cgroup_of_process(pid_t pid)
{
	g_autofree char *path = cgroup_memory_path(pid);
	struct cgroup_memory tightest = { 0 }, cgroup;
	struct figure held_bytes;

	while (path) {
		if (read_cgroup(path, &cgroup, &held_bytes) &&
		    cgroup_memory_room(&cgroup) < cgroup_memory_room(&tightest))
			tightest = cgroup;

		char *slash = strrchr(path, '/');

		if (!slash || !path[1])
			break;
		/* In a container the root may have a limit too. */
		slash[slash == path] = '\0';
	}
	return tightest;
}

struct figure cgroup_held_bytes(const char *path)
{
	struct cgroup_memory cgroup;
	struct figure held_bytes;

	return read_cgroup(path, &cgroup, &held_bytes) ? held_bytes : NOT_MEASURED;
}
