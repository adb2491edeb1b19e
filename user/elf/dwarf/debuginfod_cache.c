#include "elf/dwarf/debuginfod_cache.h"

#include <glib.h>
#include <sys/stat.h>

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && value[strspn(value, " ")] ? value : NULL;
}

bool debuginfod_is_wanted(void)
{
	return variable("DEBUGINFOD_URLS");
}

/* In the order of debuginfod-client-config(7). */
char *debuginfod_cache_folder(void)
{
	const char *chosen = variable("DEBUGINFOD_CACHE_PATH"), *home = variable("HOME");
	const char *caches = variable("XDG_CACHE_HOME");

	if (!debuginfod_is_wanted())
		return NULL;
	if (chosen)
		return g_strdup(chosen);

	g_autofree char *old =
		home ? g_build_filename(home, ".debuginfod_client_cache", NULL) : NULL;

	if (old && g_file_test(old, G_FILE_TEST_IS_DIR))
		return g_steal_pointer(&old);
	if (caches)
		return g_build_filename(caches, "debuginfod_client", NULL);
	return home ? g_build_filename(home, ".cache", "debuginfod_client", NULL) : NULL;
}

char *debuginfod_cached_file(const char *build_id)
{
	g_autofree char *folder = is_build_id(build_id) ? debuginfod_cache_folder() : NULL;
	g_autofree char *path =
		folder ? g_build_filename(folder, build_id, "debuginfo", NULL) : NULL;
	struct stat status;

	/* An empty file records that no server had the build. */
	return path && !stat(path, &status) && status.st_size ? g_steal_pointer(&path) : NULL;
}

bool is_build_id(const char *text)
{
	return text && *text && !text[strspn(text, "0123456789abcdef")];
}
