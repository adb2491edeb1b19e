#include "naming/packages.h"

#include "base/each.h"
#include "elf/file.h"
#include "profile/notices.h"

#define DPKG_LISTS "/var/lib/dpkg/info"
#define RPM "/usr/bin/rpm"

/* Debian's packages whose debug files are not in NAME-dbgsym. */
static const struct {
	const char *pattern;
	const char *replacement;
} debug_packages[] = {
	{ "^libc(6|-bin)$", "libc6-dbg" },
	{ "^(?:lib)?(python3\\.[0-9]+)(-minimal|-stdlib)?$", "\\1-dbg" },
	{ "^(perl(-base)?|libperl5\\.[0-9]+)$", "perl-debug" },
	{ "^.+$", "\\0-dbgsym" },
};

/* The trace may be of a container or another machine, or from before an upgrade. */
static bool is_installed(const struct module *module)
{
	static const char *const folders[] = { "/usr/", "/lib", "/bin/", "/sbin/", "/opt/" };
	AUTO(elf_file) *file = NULL;
	bool is_in_system_folder = false;

	for (size_t i = 0; i < G_N_ELEMENTS(folders); i++)
		is_in_system_folder |= g_str_has_prefix(module->path, folders[i]);
	return is_in_system_folder && module->build_id &&
	       g_file_test(module->path, G_FILE_TEST_IS_REGULAR) &&
	       !failed(elf_file_open(module->path, &file)) &&
	       !g_strcmp0(elf_file_build_id(file), module->build_id);
}

static void add_once(GPtrArray *names, char *name)
{
	if (g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL))
		g_free(name);
	else
		g_ptr_array_add(names, name);
}

static char *debian_debug_package(const char *package)
{
	for (size_t i = 0;; i++) {
		g_autoptr(GRegex) regex = g_regex_new(debug_packages[i].pattern, 0, 0, NULL);

		if (i + 1 == G_N_ELEMENTS(debug_packages) || g_regex_match(regex, package, 0, NULL))
			return g_regex_replace(regex, package, -1, 0, debug_packages[i].replacement,
					       0, NULL);
	}
}

/* Where /bin and /lib are links into /usr, a package may list its files under either name. */
static bool lists_path(const char *list, size_t size, const char *path)
{
	g_autofree char *end =
		g_strconcat(g_str_has_prefix(path, "/usr/") ? path + 4 : path, "\n", NULL);

	for (const char *at = list; (at = memmem(at, list + size - at, end, strlen(end))); at++)
		if ((at > list && at[-1] == '\n') ||
		    (at - list > 4 && !memcmp(at - 5, "\n/usr", 5)))
			return true;
	return false;
}

/* Removes the paths that it finds. `dpkg-query --search` would take longer than a whole report. */
static void ask_dpkg(GPtrArray *paths, GPtrArray *names)
{
	g_autoptr(GDir) folder = g_dir_open(DPKG_LISTS, 0, NULL);

	for (const char *entry; folder && paths->len && (entry = g_dir_read_name(folder));) {
		if (!g_str_has_suffix(entry, ".list"))
			continue;

		g_autofree char *list_path = g_build_filename(DPKG_LISTS, entry, NULL);
		g_autofree char *package =
			g_strndup(entry, MIN(strcspn(entry, ":"), strlen(entry) - strlen(".list")));
		g_autofree char *list = NULL;
		gsize size;

		if (!g_file_get_contents(list_path, &list, &size, NULL))
			continue;
		for (guint i = paths->len; i-- > 0;) {
			if (!lists_path(list, size, paths->pdata[i]))
				continue;
			g_ptr_array_remove_index(paths, i);
			add_once(names, debian_debug_package(package));
		}
	}
}

static void ask_rpm(GPtrArray *paths, GPtrArray *names)
{
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	g_autofree char *output = NULL;

	if (!paths->len)
		return;
	g_strv_builder_add_many(builder, RPM, "--query", "--queryformat", "=%{NAME}\n", "--file",
				NULL);
	for (guint i = 0; i < paths->len; i++)
		g_strv_builder_add(builder, paths->pdata[i]);

	g_auto(GStrv) words = g_strv_builder_end(builder);

	if (!g_spawn_sync(NULL, words, NULL, G_SPAWN_STDERR_TO_DEV_NULL, NULL, NULL, &output, NULL,
			  NULL, NULL))
		return;

	g_auto(GStrv) lines = g_strsplit(output, "\n", -1);

	for (char **line = lines; *line; line++)
		if (**line == '=')
			add_once(names, g_strconcat(*line + 1, "-debuginfo", NULL));
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void packages_add_notice(struct profile *profile, const GArray *modules)
{
	g_autoptr(GPtrArray) paths = g_ptr_array_new();
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);

	FOR_EACH(const struct module, module, modules)
		if (is_installed(module))
			g_ptr_array_add(paths, (char *)module->path);
	ask_dpkg(paths, names);
	if (!access(RPM, X_OK))
		ask_rpm(paths, names);
	if (!names->len)
		return;
	g_ptr_array_sort(names, compare_names);
	g_ptr_array_add(names, NULL);

	g_autofree char *list = g_strjoinv(" ", (char **)names->pdata);

	notice_add(profile, NOTICE_DEBUG_PACKAGES, list, 0);
}
