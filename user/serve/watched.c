#include "serve/watched.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "memory/allocators/in_use.h"
#include "target/process.h"

static struct error *look_up(struct watched *watched)
{
	TRY(process_find(watched->name, &watched->pid));

	g_autofree char *path = g_strdup_printf("/proc/%d", watched->pid);

	close_fd(&watched->folder);
	watched->folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return NULL;
}

struct error *watched_new(const char *name, struct watched **out)
{
	struct watched *watched = g_new0(struct watched, 1);

	watched->name = name;
	watched->folder = -1;
	g_mutex_init(&watched->lock);

	enum allocator allocator;
	struct error *error = look_up(watched) ?: allocator_of_process(watched->pid, &allocator);

	if (error)
		watched_free(watched);
	else
		*out = watched;
	return error;
}

void watched_free(void *object)
{
	struct watched *watched = object;

	close_fd(&watched->folder);
	profile_free(watched->sums);
	g_mutex_clear(&watched->lock);
	g_free(watched);
}

static bool is_running(const struct watched *watched)
{
	struct process_status status;

	return !failed(process_read_status(watched->pid, &status)) && status.has_memory &&
	       !faccessat(watched->folder, "status", F_OK, 0);
}

static bool is_pid(const char *name)
{
	return !name[strspn(name, "0123456789 \t\r\n")];
}

struct error *watched_find(struct watched *watched, pid_t *pid)
{
	g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&watched->lock);

	if (!is_running(watched)) {
		if (is_pid(watched->name))
			return error_hint(error_new("pid %s has ended", watched->name),
					  "serve it by name to follow it through restarts");
		TRY(look_up(watched));
	}
	*pid = watched->pid;
	return NULL;
}

void watched_note(struct watched *watched, struct error *error)
{
	if (error && !watched->is_down)
		log_notice("%s is down: %s", watched->name, error->message);
	else if (!error && watched->is_down)
		log_notice("%s is up again", watched->name);
	watched->is_down = failed(error);
}
