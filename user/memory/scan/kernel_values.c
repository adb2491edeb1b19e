#include "memory/scan/kernel_values.h"

#include <fcntl.h>
#include <stdlib.h>

#define EPOLL_LINK "anon_inode:[eventpoll]"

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

static void add_epoll_data(GArray *values, pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd", process_live_thread(pid));
	g_autoptr(GDir) names = g_dir_open(path, 0, NULL);
	AUTO_CLOSE int folder = open(path, O_PATH | O_CLOEXEC);

	for (const char *name; names && (name = g_dir_read_name(names));) {
		char link[sizeof(EPOLL_LINK) + 1] = "";

		if (readlinkat(folder, name, link, sizeof(link) - 1) < 0 ||
		    !g_str_equal(link, EPOLL_LINK))
			continue;

		g_autofree char *file = g_strconcat("fdinfo/", name, NULL);

		add_values(values, pid, file, " data:");
	}
}

const GArray *kernel_values(struct process_memory *memory)
{
	if (memory->kernel_values)
		return memory->kernel_values;
	memory->kernel_values = g_array_new(false, false, sizeof(uint64_t));
	if (!memory->core) {
		add_epoll_data(memory->kernel_values, memory->request.pid);
		/* A timer has a line like "signal: 14/00005581a2b4c2a0". */
		add_values(memory->kernel_values, memory->request.pid, "timers", "/");
	}
	return memory->kernel_values;
}
