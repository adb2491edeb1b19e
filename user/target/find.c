/* From TARGET, as a user types it, to one process. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/each.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "target/cgroups.h"
#include "target/process.h"

enum {
	MAX_LISTED = 8,
	SHOWN_COMMAND_BYTES = 60,
	MAX_TREES_IN_CGROUP = 32,
	MAX_ANCESTORS = 4096
};

static struct error *check_alive(pid_t id, pid_t *pid)
{
	struct process_status status;
	struct error *error = process_read_status(id, &status);

	if (error && error->errnum == ESRCH) {
		error_free(error);
		return error_hint(error_new("no process has pid %d", id), "'ps ax' lists them");
	}
	if (error)
		return error;
	if (status.state == 'Z')
		return error_hint(error_new("pid %d (%s) is a zombie: it has exited and its memory "
					    "is gone",
					    id, status.name),
				  "start it again under 'heaptap run'");
	if (!status.has_memory)
		return error_hint(
			error_new("pid %d (%s) is a kernel thread, and has no heap", id,
				  status.name),
			"name a program instead; /proc/slabinfo shows the kernel's memory");
	if (status.pid == getpid())
		return error_hint(error_new("pid %d is heaptap itself", id),
				  "name another process");
	*pid = status.pid;
	return NULL;
}

static bool is_path_of(const char *path, const char *name)
{
	return g_str_equal(path, name) || g_str_equal(file_name(path), name);
}

typedef bool name_test(pid_t pid, const struct process_status *status, const char *name);

static bool is_program(pid_t pid, const struct process_status *status, const char *name)
{
	g_autofree char *link = g_strdup_printf("/proc/%d/exe", pid);
	g_autofree char *program = g_file_read_link(link, NULL);
	g_autofree char *arguments = NULL;

	return g_str_equal(status->name, name) || (program && is_path_of(program, name)) ||
	       (!failed(process_read(pid, "cmdline", &arguments, NULL)) &&
		is_path_of(arguments, name));
}

static bool is_interpreter(const char *name)
{
	static const char *const names[] = { "python", "node", "ruby",	"perl", "php",
					     "lua",    "java", "tclsh", NULL };
	g_autofree char *unversioned = g_strndup(name, strcspn(name, "0123456789"));

	return g_strv_contains(names, unversioned);
}

/* Only interpreters match a script's name; else an editor that has the script open would too. */
static bool runs_script(pid_t pid, const struct process_status *status, const char *name)
{
	g_autofree char *arguments = NULL;
	size_t size;

	if (!is_interpreter(status->name) ||
	    failed(process_read(pid, "cmdline", &arguments, &size)))
		return false;
	for (size_t at = strlen(arguments) + 1; at < size; at += strlen(arguments + at) + 1)
		if (arguments[at] != '-')
			return is_path_of(arguments + at, name);
	return false;
}

static bool is_in_cgroup(pid_t pid, G_GNUC_UNUSED const struct process_status *status,
			 const char *name)
{
	return cgroup_has_process(name, pid);
}

static bool passes(name_test *test, pid_t pid, const char *name)
{
	struct process_status status;

	return pid != getpid() && !failed(process_read_status(pid, &status)) && status.has_memory &&
	       test(pid, &status, name);
}

static bool descends_from_any(pid_t pid, GHashTable *pids)
{
	struct process_status status = { .parent = pid };

	for (int i = 0; i < MAX_ANCESTORS && status.parent; i++) {
		if (failed(process_read_status(status.parent, &status)))
			return false;
		if (g_hash_table_contains(pids, GINT_TO_POINTER(status.parent)))
			return true;
	}
	return false;
}

static GArray *roots_named(const char *name, name_test *test)
{
	g_autoptr(GArray) all = process_list();
	g_autoptr(GHashTable) matches = g_hash_table_new(NULL, NULL);
	GArray *roots = g_array_new(FALSE, FALSE, sizeof(pid_t));

	FOR_EACH(const pid_t, pid, all)
		if (passes(test, *pid, name))
			g_hash_table_add(matches, GINT_TO_POINTER(*pid));
	FOR_EACH(const pid_t, pid, all)
		if (g_hash_table_contains(matches, GINT_TO_POINTER(*pid)) &&
		    !descends_from_any(*pid, matches))
			g_array_append_val(roots, *pid);
	return roots;
}

static struct error *ambiguous(const char *name, const GArray *roots)
{
	g_autoptr(GString) list = g_string_new(NULL);

	for (guint i = 0; i < MIN(roots->len, MAX_LISTED); i++) {
		g_autofree char *command = process_command(g_array_index(roots, pid_t, i));

		g_string_append_printf(list, "%s%d (%.*s)", i ? ", " : "",
				       g_array_index(roots, pid_t, i), SHOWN_COMMAND_BYTES,
				       command);
	}
	return error_hint(error_new("'%s' matches %u process trees: %s%s", name, roots->len,
				    list->str, roots->len > MAX_LISTED ? ", ..." : ""),
			  "give one of the pids instead");
}

static uint64_t tree_rss_bytes(pid_t root)
{
	g_autoptr(GArray) tree = process_tree(root);
	struct process_status status;
	uint64_t bytes = 0;

	FOR_EACH(const pid_t, pid, tree)
		bytes += failed(process_read_status(*pid, &status)) ? 0 : status.rss_bytes;
	return bytes;
}

/* A container's first process often only waits for the program, and forwards signals to it. */
static pid_t skip_launchers(pid_t pid)
{
	static const char *const names[] = { "tini", "docker-init", "dumb-init", "catatonit", "sh",
					     "ash",  "dash",	    "bash",	 NULL };
	struct process_status status;

	for (int i = 0; i < MAX_ANCESTORS && !failed(process_read_status(pid, &status)) &&
			g_strv_contains(names, status.name);
	     i++) {
		g_autoptr(GArray) tree = process_tree(pid);
		/* Children come before grandchildren. */
		const bool has_one_child =
			tree->len == 2 ||
			(tree->len > 2 &&
			 !failed(process_read_status(g_array_index(tree, pid_t, 2), &status)) &&
			 status.parent != pid);

		if (!has_one_child)
			break;
		pid = g_array_index(tree, pid_t, 1);
	}
	return pid;
}

/* Beside its program, a container may hold a health check or someone's shell. Those are small. */
static struct error *choose_in_cgroup(const char *name, const GArray *roots, pid_t *pid)
{
	uint64_t most = 0, total = 0;
	pid_t largest = g_array_index(roots, pid_t, 0);

	if (roots->len > MAX_TREES_IN_CGROUP)
		return ambiguous(name, roots);
	FOR_EACH(const pid_t, root, roots) {
		const uint64_t bytes = tree_rss_bytes(*root);

		largest = bytes > most ? *root : largest;
		most = MAX(most, bytes);
		total += bytes;
	}
	if (most < total / 3 * 2 && roots->len > 1)
		return ambiguous(name, roots);
	TRY(check_alive(skip_launchers(largest), pid));
	if (roots->len > 1)
		log_notice("'%s' holds %u process trees; taking that of pid %d, which has %s of "
			   "their %s of RSS",
			   name, roots->len, *pid, format_size(most).text, format_size(total).text);
	return NULL;
}

static struct error *find_in_cgroup(const char *name, pid_t *pid)
{
	g_autoptr(GArray) roots = roots_named(name, is_in_cgroup);

	if (!roots->len)
		return error_hint(error_new("no process is named '%s'", name),
				  "'ps ax' lists them; give a whole name, a pid, or a unit, "
				  "container id or cgroup that has a process");
	return choose_in_cgroup(name, roots, pid);
}

struct error *process_find(const char *target, pid_t *pid)
{
	g_autofree char *name = g_strstrip(g_strdup(target));
	guint64 number;

	if (!*name)
		return error_usage("the target is empty: give a pid or a process name");
	TRY(process_check_proc());
	if (!name[strspn(name, "0123456789")]) {
		if (g_ascii_string_to_unsigned(name, 10, 0, INT_MAX, &number, NULL))
			return check_alive((pid_t)number, pid);
		/* A container's short id may have no letter. */
		if (failed(find_in_cgroup(name, pid)))
			return error_hint(error_new("no process has pid %s", name),
					  "'ps ax' lists them");
		return NULL;
	}

	g_autoptr(GArray) programs = roots_named(name, is_program);
	g_autoptr(GArray) scripts = programs->len ? NULL : roots_named(name, runs_script);
	const GArray *roots = scripts ?: programs;

	if (!roots->len)
		return find_in_cgroup(name, pid);
	if (roots->len > 1)
		return ambiguous(name, roots);
	return check_alive(g_array_index(roots, pid_t, 0), pid);
}
