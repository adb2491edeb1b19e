#include "memory/scan/kernel_values.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/flat_table.h"
#include "memory/block_set.h"

#define EPOLL_LINK "anon_inode:[eventpoll]"
#define PIPE_LINK "pipe:["

/* Adds the hexadecimal number that follows each occurrence of the key in a file under /proc. */
static void add_values(GArray *values, pid_t pid, const char *file, const char *key)
{
	g_autofree char *text = NULL;

	if (failed(process_read(pid, file, &text, NULL)))
		return;
	for (char *at = text; (at = strstr(at, key));) {
		const uint64_t value = strtoull(at + strlen(key), &at, 16);

		g_array_append_val(values, value);
	}
}

/* tee() copies what waits in a pipe, and leaves it there. A message may start at any byte. */
static void add_pipe_contents(GArray *values, pid_t pid, int number)
{
	AUTO_CLOSE int pidfd = syscall(SYS_pidfd_open, pid, 0);
	AUTO_CLOSE int source = syscall(SYS_pidfd_getfd, pidfd, number, 0);
	int waiting = 0, copy[2];

	if (source < 0 || ioctl(source, FIONREAD, &waiting) || waiting < (int)sizeof(uint64_t) ||
	    pipe2(copy, O_CLOEXEC | O_NONBLOCK))
		return;

	AUTO_CLOSE int reader = copy[0];
	AUTO_CLOSE int writer = copy[1];
	g_autofree uint8_t *bytes = g_malloc(waiting);

	fcntl(writer, F_SETPIPE_SZ, fcntl(source, F_GETPIPE_SZ));

	const ssize_t size = tee(source, writer, waiting, SPLICE_F_NONBLOCK) > 0
				     ? read(reader, bytes, waiting)
				     : 0;

	for (ssize_t at = 0; at + (ssize_t)sizeof(uint64_t) <= size; at++) {
		uint64_t value;

		memcpy(&value, bytes + at, sizeof(value));
		if (value < ADDRESS_LIMIT && value % WORD_BYTES == 0)
			g_array_append_val(values, value);
	}
}

struct pipe_ends {
	uint64_t key; /* the inode */
	int reader;   /* the descriptor plus 1 */
	bool has_writer;
};

/* The permissions of a descriptor's link say how it was opened. */
static void note_pipe_end(struct flat_table *pipes, int folder, const char *name, uint64_t inode)
{
	struct stat link;

	if (!inode || fstatat(folder, name, &link, AT_SYMLINK_NOFOLLOW))
		return;

	struct pipe_ends *ends = FLAT_ENSURE(pipes, struct pipe_ends, inode);

	if (link.st_mode & S_IRUSR)
		ends->reader = strtol(name, NULL, 10) + 1;
	ends->has_writer |= link.st_mode & S_IWUSR;
}

/* The values given to epoll, and those that one thread has sent to another through a pipe. */
static void add_descriptors_values(GArray *values, pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd", process_live_thread(pid));
	g_autoptr(GDir) names = g_dir_open(path, 0, NULL);
	AUTO_CLOSE int folder = open(path, O_PATH | O_CLOEXEC);
	struct flat_table pipes = { 0 };

	for (const char *name; names && (name = g_dir_read_name(names));) {
		char link[64] = "";

		if (readlinkat(folder, name, link, sizeof(link) - 1) < 0)
			continue;
		if (g_str_has_prefix(link, PIPE_LINK))
			note_pipe_end(&pipes, folder, name,
				      strtoull(link + strlen(PIPE_LINK), NULL, 10));
		if (!g_str_equal(link, EPOLL_LINK))
			continue;

		g_autofree char *file = g_strconcat("fdinfo/", name, NULL);

		add_values(values, pid, file, " data:");
	}
	FLAT_EACH(&pipes, const struct pipe_ends, ends)
		if (ends->reader && ends->has_writer)
			add_pipe_contents(values, pid, ends->reader - 1);
	flat_clear(&pipes);
}

const GArray *kernel_values(struct process_memory *memory)
{
	if (memory->kernel_values)
		return memory->kernel_values;
	memory->kernel_values = g_array_new(false, false, sizeof(uint64_t));
	if (!memory->core) {
		add_descriptors_values(memory->kernel_values, memory->request.pid);
		/* A timer has a line like "signal: 14/00005581a2b4c2a0". */
		add_values(memory->kernel_values, memory->request.pid, "timers", "/");
	}
	return memory->kernel_values;
}
