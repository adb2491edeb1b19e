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

bool place_is_in_proc(const struct place *place)
{
	struct statfs system;

	return !fstatfs(place->folder, &system) && system.f_type == PROC_SUPER_MAGIC;
}

static bool enter(struct place *place, const char *name, int flags)
{
	const int folder = openat(place->folder, name, O_PATH | O_DIRECTORY | O_CLOEXEC | flags);

	close_fd(&place->folder);
	place->folder = folder;
	return folder >= 0;
}

/* A link in /proc is worth reading only if it leads to a file that can be replaced. */
static bool is_worth_reading(const struct place *place, bool is_last)
{
	struct stat file;

	return !place_is_in_proc(place) ||
	       (is_last && !fstatat(place->folder, place->name, &file, 0) &&
		S_ISREG(file.st_mode) && file.st_nlink);
}

/* If the name is a link, puts what it says in front of the rest of the path. */
static struct error *expand_link(const struct place *place, GString *rest, bool *is_link)
{
	AUTO_CLOSE int entry = openat(place->folder, place->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	char text[PATH_MAX];
	struct stat link;

	*is_link = entry >= 0 && !fstat(entry, &link) && S_ISLNK(link.st_mode) &&
		   is_worth_reading(place, !rest->len);
	if (!*is_link)
		return NULL;
	if (!is_trusted_owner(link.st_uid) && !place_is_in_proc(place))
		return error_new("%s is a link that user %u has made", place->name, link.st_uid);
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

static struct error *walk(struct place *place, GString *rest, bool follows_last_link)
{
	bool is_link = true; /* so a slash at the start means the root */

	for (unsigned links = 0; links <= MAX_LINKS; links += is_link) {
		if (is_link && *rest->str == '/' && !enter(place, "/", 0))
			break;
		g_free(place->name);
		place->name = take_name(rest);
		if (!rest->len && !follows_last_link)
			return NULL;
		TRY(expand_link(place, rest, &is_link));
		if (!is_link && !rest->len)
			return NULL;
		if (!is_link &&
		    !enter(place, place->name, place_is_in_proc(place) ? 0 : O_NOFOLLOW))
			break;
		errno = ELOOP;
	}
	return error_errno(errno, "%s", place->name ?: "/");
}

struct error *place_find(const char *path, bool follows_last_link, struct place *place)
{
	g_autoptr(GString) rest = g_string_new(path);

	*place = (struct place){ open(*path == '/' ? "/" : ".", O_PATH | O_CLOEXEC), NULL };

	struct error *error = walk(place, rest, follows_last_link);

	if (error) {
		close_fd(&place->folder);
		g_clear_pointer(&place->name, g_free);
	}
	return error;
}

struct place place_copy(const struct place *place, const char *name)
{
	return (struct place){ fcntl(place->folder, F_DUPFD_CLOEXEC, 0), g_strdup(name) };
}

void place_clear(struct place *place)
{
	if (place->name)
		close_fd(&place->folder);
	g_clear_pointer(&place->name, g_free);
}
