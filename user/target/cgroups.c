#include "target/cgroups.h"

#include <unistd.h>

#include "base/each.h"
#include "target/mounts.h"
#include "target/process.h"

#define HEX_DIGITS "0123456789abcdef"
#define CONTAINER_ID_DIGITS 64
/* As `docker ps` shortens an id. */
#define SHORT_ID_DIGITS 12

static void *read_own_mounts(G_GNUC_UNUSED void *unused)
{
	return mounts_read(getpid());
}

static const GArray *own_mounts(void)
{
	static GOnce once = G_ONCE_INIT;

	return g_once(&once, read_own_mounts, NULL);
}

static bool lists(const char *list, const char *controller)
{
	g_auto(GStrv) words = g_strsplit(list, ",", -1);

	return g_strv_contains((const char *const *)words, controller);
}

/* What follows the folder in the path: "" or "/...". NULL if the path is not in that folder. */
static const char *path_within(const char *path, const char *folder)
{
	const size_t length = g_str_equal(folder, "/") ? 0 : strlen(folder);

	return !strncmp(path, folder, length) && (!path[length] || path[length] == '/')
		       ? path + length
		       : NULL;
}

/* Each is ID:CONTROLLERS:PATH. */
static GStrv read_memberships(pid_t pid)
{
	g_autofree char *text = NULL;

	error_log_debug(process_read(pid, "cgroup", &text, NULL));
	return g_strsplit(text ?: "", "\n", -1);
}

static char *path_for(pid_t pid, const char *controller)
{
	g_auto(GStrv) lines = read_memberships(pid);

	/* Version 2 comes last, and names no controllers. */
	for (char **line = lines; *line; line++) {
		g_auto(GStrv) fields = g_strsplit(*line, ":", 3);

		if (g_strv_length(fields) == 3 && (!*fields[1] || lists(fields[1], controller)))
			return g_strdup(fields[2]);
	}
	return NULL;
}

static char *folder_for(const char *path, const char *controller)
{
	const struct mount_entry *found = NULL;

	/* A cgroup outside our cgroup namespace has such a path. */
	if (path_within(path, "/.."))
		return NULL;
	FOR_EACH(const struct mount_entry, mount, own_mounts()) {
		if (!path_within(path, mount->root))
			continue;
		if (g_str_equal(mount->type, "cgroup2") && !found)
			found = mount;
		if (g_str_equal(mount->type, "cgroup") && lists(mount->options, controller)) {
			found = mount;
			break;
		}
	}
	return found ? g_strconcat(found->point, path_within(path, found->root), NULL) : NULL;
}

char *cgroup_memory_path(pid_t pid)
{
	return path_for(pid, "memory");
}

char *cgroup_memory_folder(const char *path)
{
	return folder_for(path, "memory");
}

/* A controller of "" stands for version 2. */
static bool file_has(pid_t pid, const char *controller, const char *name, const char *words)
{
	g_autofree char *path = path_for(pid, controller);
	g_autofree char *folder = path ? folder_for(path, controller) : NULL;
	g_autofree char *file = folder ? g_build_filename(folder, name, NULL) : NULL;
	g_autofree char *text = NULL;

	return file && g_file_get_contents(file, &text, NULL, NULL) && strstr(text, words);
}

bool cgroup_is_frozen(pid_t pid)
{
	return file_has(pid, "", "cgroup.events", "frozen 1") ||
	       file_has(pid, "freezer", "freezer.state", "FROZEN");
}

/* Takes a cgroup's path, or its folder. */
static char *as_cgroup_path(const char *name)
{
	g_autofree char *folder = g_canonicalize_filename(name, "/");

	FOR_EACH(const struct mount_entry, mount, own_mounts())
		if (g_str_has_prefix(mount->type, "cgroup") && path_within(folder, mount->point))
			return g_build_filename(mount->root, path_within(folder, mount->point),
						NULL);
	return g_steal_pointer(&folder);
}

/* Runtimes call a container's cgroup ID, or RUNTIME-ID.scope. conmon only watches a container. */
static bool is_in_container(const char *path, const char *name)
{
	const char *scheme = strstr(name, "://");
	const char *id = scheme ? scheme + strlen("://") : name;

	if (strlen(id) < SHORT_ID_DIGITS || strstr(path, "-conmon-"))
		return false;
	for (const char *at = path; (at = strstr(at + 1, id));)
		if (strchr("/-:", at[-1]) && strspn(at, HEX_DIGITS) == CONTAINER_ID_DIGITS)
			return true;
	return false;
}

static bool has_part(const char *path, const char *name, const char *suffix)
{
	g_autofree char *whole = g_strconcat(path, "/", NULL);
	g_autofree char *part = g_strconcat("/", name, suffix, "/", NULL);

	return strstr(whole, part);
}

static bool is_named(const char *path, const char *name)
{
	if (*name == '/') {
		g_autofree char *wanted = as_cgroup_path(name);

		/* The root holds every process, which nobody means. */
		return !g_str_equal(wanted, "/") && path_within(path, wanted);
	}
	/* A plain word such as "docker" may be a misspelt program, so it is only ever a service. */
	return (strpbrk(name, "./") && has_part(path, name, "")) ||
	       has_part(path, name, ".service") || is_in_container(path, name);
}

bool cgroup_has_process(const char *name, pid_t pid)
{
	g_auto(GStrv) lines = read_memberships(pid);

	for (char **line = lines; *line; line++) {
		const char *path = strstr(*line, ":/");

		if (path && is_named(path + 1, name))
			return true;
	}
	return false;
}
