#include "base/safe_path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "base/cleanup.h"

#define MAX_LINKS 40

bool is_trusted_owner(uid_t owner)
{
	return geteuid() || !owner || owner == strtoul(getenv("SUDO_UID") ?: "0", NULL, 10);
}

bool safe_path_is_in_proc(const struct safe_path *path)
{
	struct statfs system;

	return !fstatfs(path->folder, &system) && system.f_type == PROC_SUPER_MAGIC;
}

static bool enter(struct safe_path *path, const char *name, int flags)
{
	const int folder = openat(path->folder, name, O_PATH | O_DIRECTORY | O_CLOEXEC | flags);

	close_fd(&path->folder);
	path->folder = folder;
	return folder >= 0;
}

/* A link in /proc is worth reading only if it leads to a file that can be replaced. */
static bool is_worth_reading(const struct safe_path *path, bool is_last)
{
	struct stat file;

	return !safe_path_is_in_proc(path) ||
	       (is_last && !fstatat(path->folder, path->name, &file, 0) && S_ISREG(file.st_mode) &&
		file.st_nlink);
}

/* If the name is a link, puts the link's text in front of the rest of the path. */
static struct error *expand_link(const struct safe_path *path, GString *rest, bool *is_link)
{
	AUTO_CLOSE int entry = openat(path->folder, path->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	char text[PATH_MAX];
	struct stat link;

	*is_link = entry >= 0 && !fstat(entry, &link) && S_ISLNK(link.st_mode) &&
		   is_worth_reading(path, !rest->len);
	if (!*is_link)
		return NULL;
	if (!is_trusted_owner(link.st_uid) && !safe_path_is_in_proc(path))
		return error_new("%s is a link that user %u has made", path->name, link.st_uid);
	g_string_prepend_len(rest, text, MAX(readlinkat(entry, "", text, sizeof(text)), 0));
	return NULL;
}

/* Takes the first name off the path. A final slash stands for ".". */
static char *take_name(GString *rest)
{
	const size_t start = strspn(rest->str, "/");
	const size_t length = strcspn(rest->str + start, "/");
	char *name = length ? g_strndup(rest->str + start, length) : g_strdup(".");

	g_string_erase(rest, 0, (gssize)(start + length));
	return name;
}

static struct error *walk(struct safe_path *path, GString *rest, bool follows_last_link)
{
	bool is_link = true; /* so a slash at the start means the root */

	for (unsigned links = 0; links <= MAX_LINKS; links += is_link) {
		if (is_link && *rest->str == '/' && !enter(path, "/", 0))
			break;
		g_free(path->name);
		path->name = take_name(rest);
		if (!rest->len && !follows_last_link)
			return NULL;
		TRY(expand_link(path, rest, &is_link));
		if (!is_link && !rest->len)
			return NULL;
		if (!is_link &&
		    !enter(path, path->name, safe_path_is_in_proc(path) ? 0 : O_NOFOLLOW))
			break;
		errno = ELOOP;
	}
	return error_errno(errno, "%s", path->name ?: "/");
}

struct error *safe_path_find(const char *text, bool follows_last_link, struct safe_path *path)
{
	g_autoptr(GString) rest = g_string_new(text);

	*path = (struct safe_path){ open(*text == '/' ? "/" : ".", O_PATH | O_CLOEXEC), NULL };

	struct error *error = walk(path, rest, follows_last_link);

	if (error) {
		close_fd(&path->folder);
		g_clear_pointer(&path->name, g_free);
	}
	return error;
}

struct safe_path safe_path_copy(const struct safe_path *path, const char *name)
{
	return (struct safe_path){ fcntl(path->folder, F_DUPFD_CLOEXEC, 0), g_strdup(name) };
}

void safe_path_clear(struct safe_path *path)
{
	if (path->name)
		close_fd(&path->folder);
	g_clear_pointer(&path->name, g_free);
}
