#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#define DRAFT_MODE 0600
#define OWN_DESCRIPTORS "/proc/self/fd"

struct output {
	FILE *stream;
	char *name;		   /* as the user gave it */
	struct safe_path location; /* none when writing in place */
	char *draft_name;	   /* NULL while the draft has no name */
};

static struct error *cannot_write(const struct output *output, int errnum)
{
	struct error *error = error_errno(errnum, "cannot write %s", output->name);

	if (errnum == ENOSPC || errnum == EDQUOT)
		return error_hint(error, "make room, or name a path on another disk with -o");
	return errnum == EPIPE ? error : error_hint(error, "name another path with -o");
}

static void give_to_sudo_user(int fd)
{
	const char *user = getenv("SUDO_UID");
	const char *group = getenv("SUDO_GID");

	/* Some file systems have no owners, and the file is still worth having there. */
	if (user && group && !geteuid() &&
	    fchown(fd, strtoul(user, NULL, 10), strtoul(group, NULL, 10)))
		error_log_debug(error_errno(errno, "cannot give the output to user %s", user));
}

static char *new_draft_name(void)
{
	return g_strdup_printf(".heaptap-%08x%08x", g_random_int(), g_random_int());
}

/* A nameless draft vanishes if heaptap is killed. Needs /proc, and O_TMPFILE support. */
static int open_draft(struct output *output)
{
	const int folder = output->location.folder;
	g_autofree char *name = new_draft_name();
	int fd = access(OWN_DESCRIPTORS, X_OK)
			 ? -1
			 : openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, DRAFT_MODE);

	if (fd < 0) {
		fd = openat(folder, name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, DRAFT_MODE);
		output->draft_name = fd < 0 ? NULL : g_steal_pointer(&name);
	}
	if (fd >= 0)
		give_to_sudo_user(fd);
	return fd;
}

/* /dev/stdout and /dev/fd/N must write on from the shell's position in the file. */
static int standard_stream_at(const struct stat *file)
{
	struct stat stream;

	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		if (!fstat(fd, &stream) && stream.st_dev == file->st_dev &&
		    stream.st_ino == file->st_ino)
			return fd;
	return -1;
}

static int open_location(struct output *output)
{
	struct safe_path *location = &output->location;
	const bool is_inherited = safe_path_is_in_proc(location);
	struct stat file;

	if (fstatat(location->folder, location->name, &file,
		    is_inherited ? 0 : AT_SYMLINK_NOFOLLOW))
		return errno == ENOENT ? open_draft(output) : -1;
	if (S_ISREG(file.st_mode) && !is_inherited)
		return faccessat(location->folder, location->name, W_OK, 0) ? -1
									    : open_draft(output);
	if (S_ISFIFO(file.st_mode) && !is_inherited && !is_trusted_owner(file.st_uid)) {
		errno = EACCES;
		return -1;
	}

	const int fd =
		openat(location->folder, location->name,
		       O_WRONLY | O_NOCTTY | O_CLOEXEC | (is_inherited ? O_TRUNC : O_NOFOLLOW));

	if (fd >= 0)
		safe_path_clear(location);
	return fd;
}

static struct error *open_stream(struct output *output, int fd)
{
	output->stream = fd < 0 ? NULL : fdopen(fd, "w");
	return output->stream ? NULL : cannot_write(output, errno);
}

static struct error *open_path(struct output *output)
{
	struct stat file;
	const int standard = stat(output->name, &file) ? -1 : standard_stream_at(&file);

	if (standard >= 0)
		return open_stream(output, fcntl(standard, F_DUPFD_CLOEXEC, 0));
	TRY(error_hint(error_prefix(safe_path_find(output->name, true, &output->location),
				    "cannot write %s", output->name),
		       "name another path with -o"));
	return open_stream(output, open_location(output));
}

struct error *output_open(const char *path, struct output **out)
{
	AUTO(output) *output = g_new0(struct output, 1);

	if (!path || g_str_equal(path, "-")) {
		output->name = g_strdup("to standard output");
		output->stream = stdout;
	} else {
		output->name = g_strdup(path);
		TRY(open_path(output));
	}
	*out = g_steal_pointer(&output);
	return NULL;
}

struct error *output_replace(const struct safe_path *location, const char *shown_path,
			     struct output **out)
{
	AUTO(output) *output = g_new0(struct output, 1);

	output->name = g_strdup(shown_path);
	output->location = safe_path_copy(location, location->name);
	TRY(open_stream(output, open_draft(output)));
	*out = g_steal_pointer(&output);
	return NULL;
}

const struct safe_path *output_path(const struct output *output)
{
	return output->location.name ? &output->location : NULL;
}

FILE *output_stream(const struct output *output)
{
	return output->stream;
}

bool output_shares_file(const struct output *output, FILE *other)
{
	struct stat file;

	return !fstat(fileno(output->stream), &file) && standard_stream_at(&file) == fileno(other);
}

static struct error *name_draft(struct output *output)
{
	g_autofree char *link = g_strdup_printf(OWN_DESCRIPTORS "/%d", fileno(output->stream));
	g_autofree char *name = new_draft_name();

	if (linkat(AT_FDCWD, link, output->location.folder, name, AT_SYMLINK_FOLLOW))
		return cannot_write(output, errno);
	output->draft_name = g_steal_pointer(&name);
	return NULL;
}

struct error *output_commit(struct output *output)
{
	if (fflush(output->stream) || ferror(output->stream))
		return cannot_write(output, errno);
	if (!output->location.name)
		return NULL;
	if (fsync(fileno(output->stream)))
		return cannot_write(output, errno);
	if (!output->draft_name)
		TRY(name_draft(output));

	/* From here on the draft is whole, and is kept even if it cannot take its name. */
	g_autofree char *draft = g_steal_pointer(&output->draft_name);

	if (renameat(output->location.folder, draft, output->location.folder,
		     output->location.name))
		return error_hint(cannot_write(output, errno), "its contents are beside it, in %s",
				  draft);
	return NULL;
}

void output_free(struct output *output)
{
	if (!output)
		return;
	if (output->stream != stdout)
		close_stream(&output->stream);
	if (output->draft_name)
		unlinkat(output->location.folder, output->draft_name, 0);
	g_free(output->name);
	safe_path_clear(&output->location);
	g_free(output->draft_name);
	g_free(output);
}
