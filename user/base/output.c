#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#define MAX_LINKS 40
#define DRAFT_MODE 0600
#define OWN_DESCRIPTORS "/proc/self/fd"

struct output {
	FILE *stream;
	char *name;	  /* as the user gave it */
	char *final_path; /* NULL when writing in place */
	char *draft_path; /* NULL while the draft has no name */
};

static struct error *cannot_write(const struct output *output, int errnum)
{
	struct error *error = error_errno(errnum, "cannot write %s", output->name);

	if (errnum == ENOSPC || errnum == EDQUOT)
		return error_hint(error, "make room, or name a path on another disk with -o");
	return errnum == EPIPE ? error : error_hint(error, "name another path with -o");
}

/* Unlike realpath(), this also follows a link to a file that is yet to be made. */
static char *follow_links(const char *path)
{
	char *current = g_strdup(path);

	for (int i = 0; i < MAX_LINKS; i++) {
		g_autofree char *target = g_file_read_link(current, NULL);
		g_autofree char *folder = g_path_get_dirname(current);

		if (!target)
			break;
		g_free(current);
		current = g_path_is_absolute(target) ? g_strdup(target)
						     : g_build_filename(folder, target, NULL);
	}
	return current;
}

static void give_to_sudo_user(int fd)
{
	const char *user = getenv("SUDO_UID");
	const char *group = getenv("SUDO_GID");

	/* Some file systems have no owners, and the file is still worth having there. */
	if (user && group && !geteuid() &&
	    fchown(fd, strtoul(user, NULL, 10), strtoul(group, NULL, 10)))
		failed(error_errno(errno, "cannot give the output to user %s", user));
}

static char *new_draft_path(const struct output *output)
{
	g_autofree char *folder = g_path_get_dirname(output->final_path);

	return g_strdup_printf("%s/.heaptap-%08x%08x", folder, g_random_int(), g_random_int());
}

/* A draft with no name goes away if we are killed. That takes /proc, and most file systems. */
static int open_draft(struct output *output)
{
	output->final_path = output->final_path ?: follow_links(output->name);

	g_autofree char *folder = g_path_get_dirname(output->final_path);
	g_autofree char *path = new_draft_path(output);
	int fd = access(OWN_DESCRIPTORS, X_OK)
			 ? -1
			 : open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, DRAFT_MODE);

	if (fd < 0) {
		fd = open(path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, DRAFT_MODE);
		output->draft_path = fd < 0 ? NULL : g_steal_pointer(&path);
	}
	if (fd >= 0)
		give_to_sudo_user(fd);
	return fd;
}

/* /dev/stdout and its kin must go on from where the shell has left the file. */
static int standard_stream_at(const struct stat *file)
{
	struct stat stream;

	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		if (!fstat(fd, &stream) && stream.st_dev == file->st_dev &&
		    stream.st_ino == file->st_ino)
			return fd;
	return -1;
}

static int open_path(struct output *output)
{
	struct stat file;

	/* The kernel follows the links first, so that its rules for shared folders apply. */
	if (stat(output->name, &file))
		return errno == ENOENT && *output->name ? open_draft(output) : -1;

	const int standard = standard_stream_at(&file);

	if (standard >= 0)
		return fcntl(standard, F_DUPFD_CLOEXEC, 0);
	if (!S_ISREG(file.st_mode) || !file.st_nlink)
		return open(output->name, O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC);
	return access(output->name, W_OK) ? -1 : open_draft(output);
}

static struct error *open_stream(struct output *output, int fd)
{
	output->stream = fd < 0 ? NULL : fdopen(fd, "w");
	return output->stream ? NULL : cannot_write(output, errno);
}

struct error *output_open(const char *path, struct output **out)
{
	AUTO(output) *output = g_new0(struct output, 1);

	if (!path || g_str_equal(path, "-")) {
		output->name = g_strdup("to standard output");
		output->stream = stdout;
	} else {
		output->name = g_strdup(path);
		TRY(open_stream(output, open_path(output)));
	}
	*out = g_steal_pointer(&output);
	return NULL;
}

struct error *output_replace(const char *path, struct output **out)
{
	AUTO(output) *output = g_new0(struct output, 1);

	output->name = g_strdup(path);
	output->final_path = g_strdup(path);
	TRY(open_stream(output, open_draft(output)));
	*out = g_steal_pointer(&output);
	return NULL;
}

const char *output_final_path(const struct output *output)
{
	return output->final_path;
}

FILE *output_stream(const struct output *output)
{
	return output->stream;
}

bool output_replaces_file(const struct output *output)
{
	return output->final_path;
}

bool output_shares_file(const struct output *output, FILE *other)
{
	struct stat file;

	return !fstat(fileno(output->stream), &file) && standard_stream_at(&file) == fileno(other);
}

static struct error *name_draft(struct output *output)
{
	g_autofree char *link = g_strdup_printf(OWN_DESCRIPTORS "/%d", fileno(output->stream));
	g_autofree char *path = new_draft_path(output);

	if (linkat(AT_FDCWD, link, AT_FDCWD, path, AT_SYMLINK_FOLLOW))
		return cannot_write(output, errno);
	output->draft_path = g_steal_pointer(&path);
	return NULL;
}

struct error *output_commit(struct output *output)
{
	if (fflush(output->stream) || ferror(output->stream))
		return cannot_write(output, errno);
	if (!output->final_path)
		return NULL;
	if (fsync(fileno(output->stream)))
		return cannot_write(output, errno);
	if (!output->draft_path)
		TRY(name_draft(output));

	/* From here on the draft is whole, and is kept even if it cannot take its name. */
	g_autofree char *draft = g_steal_pointer(&output->draft_path);

	if (rename(draft, output->final_path))
		return error_hint(cannot_write(output, errno), "its contents are in %s", draft);
	return NULL;
}

void output_free(struct output *output)
{
	if (!output)
		return;
	if (output->stream != stdout)
		close_stream(&output->stream);
	if (output->draft_path)
		unlink(output->draft_path);
	g_free(output->name);
	g_free(output->final_path);
	g_free(output->draft_path);
	g_free(output);
}
