/* From TARGET, as a user types it, to one process. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "target/process.h"

enum {
	MAX_LISTED = 8,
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
	const char *slash = strrchr(path, '/');

	return g_str_equal(path, name) || (slash && g_str_equal(slash + 1, name));
}

static bool has_name(pid_t pid, const char *name)
{
	g_autofree char *link = g_strdup_printf("/proc/%d/exe", pid);
	g_autofree char *program = g_file_read_link(link, NULL);
	g_autofree char *arguments = NULL;
	struct process_status status;

	if (pid == getpid() || failed(process_read_status(pid, &status)) || !status.has_memory)
		return false;
	return g_str_equal(status.name, name) || (program && is_path_of(program, name)) ||
	       (!failed(process_read(pid, "cmdline", &arguments, NULL)) &&
		is_path_of(arguments, name));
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

static GArray *roots_named(const char *name)
{
	g_autoptr(GArray) all = process_list();
	g_autoptr(GHashTable) matches = g_hash_table_new(NULL, NULL);
	GArray *roots = g_array_new(FALSE, FALSE, sizeof(pid_t));

	for (guint i = 0; i < all->len; i++)
		if (has_name(g_array_index(all, pid_t, i), name))
			g_hash_table_add(matches, GINT_TO_POINTER(g_array_index(all, pid_t, i)));
	for (guint i = 0; i < all->len; i++) {
		const pid_t pid = g_array_index(all, pid_t, i);

		if (g_hash_table_contains(matches, GINT_TO_POINTER(pid)) &&
		    !descends_from_any(pid, matches))
			g_array_append_val(roots, pid);
	}
	return roots;
}

static struct error *ambiguous(const char *name, const GArray *roots)
{
	g_autoptr(GString) pids = g_string_new(NULL);

	for (guint i = 0; i < MIN(roots->len, MAX_LISTED); i++)
		g_string_append_printf(pids, "%s%d", i ? ", " : "", g_array_index(roots, pid_t, i));
	return error_hint(error_new("'%s' matches %u process trees, with the pids %s%s", name,
				    roots->len, pids->str, roots->len > MAX_LISTED ? ", ..." : ""),
			  "give one of the pids instead");
}

struct error *process_find(const char *target, pid_t *pid)
{
	g_autofree char *name = g_strstrip(g_strdup(target));
	guint64 number;

	if (!*name)
		return error_usage("the target is empty: give a pid or a process name");
	TRY(process_check_proc());
	if (!name[strspn(name, "0123456789")]) {
		if (!g_ascii_string_to_unsigned(name, 10, 0, INT_MAX, &number, NULL))
			return error_hint(error_new("no process has pid %s", name),
					  "'ps ax' lists them");
		return check_alive((pid_t)number, pid);
	}

	g_autoptr(GArray) roots = roots_named(name);

	if (!roots->len)
		return error_hint(error_new("no process is named '%s'", name),
				  "'ps ax' lists them; give a whole name, or a pid");
	if (roots->len > 1)
		return ambiguous(name, roots);
	return check_alive(g_array_index(roots, pid_t, 0), pid);
}
