#include "trace/machine.h"

#include <sys/resource.h>

#include "base/address_limit.h"
#include "base/units.h"

struct cgroup_files {
	const char *mount;
	const char *limit;
	const char *usage;
	const char *cache_key; /* in memory.stat: used, but given back on demand */
};

static const struct cgroup_files cgroup_v1 = { "/sys/fs/cgroup/memory", "memory.limit_in_bytes",
					       "memory.usage_in_bytes", "\ntotal_inactive_file " };
static const struct cgroup_files cgroup_v2 = { "/sys/fs/cgroup", "memory.max", "memory.current",
					       "\ninactive_file " };

static uint64_t number_after(const char *folder, const char *name, const char *key,
			     uint64_t fallback)
{
	g_autofree char *path = g_build_filename(folder, name, NULL);
	g_autofree char *text = NULL;
	const char *at = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, key) : NULL;

	if (!at)
		return fallback;
	at += strlen(key);
	at += strspn(at, " ");
	return g_ascii_isdigit(*at) ? g_ascii_strtoull(at, NULL, 10) : fallback;
}

/* Any ancestor may have the tightest limit, and in a container the mount is our own cgroup. */
static uint64_t cgroup_room(const struct cgroup_files *files, const char *group)
{
	g_autofree char *folder = g_strconcat(files->mount, group, "/", NULL);
	uint64_t room = UINT64_MAX;

	for (char *slash; (slash = strrchr(folder + strlen(files->mount), '/'));) {
		*slash = '\0';

		const uint64_t limit = number_after(folder, files->limit, "", UINT64_MAX);
		const uint64_t usage = number_after(folder, files->usage, "", 0);
		const uint64_t cache = number_after(folder, "memory.stat", files->cache_key, 0);

		room = MIN(room, limit - MIN(limit, usage - MIN(usage, cache)));
	}
	return room;
}

uint64_t machine_free_bytes(void)
{
	uint64_t room = number_after("/proc", "meminfo", "\nMemAvailable:", MIB) * KIB;
	g_autofree char *text = NULL;

	g_file_get_contents("/proc/self/cgroup", &text, NULL, NULL);

	g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", -1);

	for (char **line = lines; *line; line++) {
		g_auto(GStrv) fields = g_strsplit(*line, ":", 3);

		if (g_strv_length(fields) == 3 && (!*fields[1] || strstr(fields[1], "memory"))) {
			const uint64_t left =
				cgroup_room(*fields[1] ? &cgroup_v1 : &cgroup_v2, fields[2]);

			room = MIN(room, left);
		}
	}

	const uint64_t address_room = address_limit_room();

	return MIN(room, address_room);
}

uint64_t machine_oom_kills(void)
{
	return number_after("/proc", "vmstat", "\noom_kill ", 0);
}

void machine_allow_all_descriptors(void)
{
	const rlim_t most = number_after("/proc/sys/fs", "nr_open", "", 0);
	struct rlimit limit = { most, most };

	if ((!most || setrlimit(RLIMIT_NOFILE, &limit)) && !getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}
