#include "agent/preload/launch.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/preload/client.h"
#include "agent/preload/sampler.h"
#include "agent/preload/seccomp.h"

static void describe(char *const *arguments, char *text, size_t size)
{
	size_t length = 0;

	for (; arguments && *arguments; arguments++) {
		if (length && length < size - 1)
			text[length++] = ' ';
		for (const char *letter = *arguments; *letter && length < size - 1; letter++)
			text[length++] = *letter;
	}
}

/* The library must not be what makes a program fail to load. */
static bool has_room(void)
{
	struct rlimit limit = { .rlim_cur = RLIM_INFINITY };

	SYSCALL(prlimit64, 0, RLIMIT_AS, NULL, &limit);
	return limit.rlim_cur >=
	       2 * (channel_bytes(MIN_RULE_SLOTS) + sizeof(image) + sizeof(sampled));
}

static enum obstacle find_obstacle(const struct launched_program *program)
{
	if (environment_get(program->environment, TICKET_VARIABLE))
		return OBSTACLE_OTHER_TRACE;
	if (environment_get(program->environment, "LD_TRACE_LOADED_OBJECTS"))
		return OBSTACLE_LISTING;
	if (!seccomp_admits_library())
		return OBSTACLE_SANDBOX;
	if (!has_room())
		return OBSTACLE_NO_ROOM;
	return program_obstacle(program->folder, program->path);
}

static bool exists(const struct launched_program *program)
{
	return program->path && (!*program->path || SYSCALL(faccessat, program->folder,
							    program->path, F_OK) != -ENOENT);
}

static bool leads_to(const char *path, int fd)
{
	struct stat found = { 0 }, wanted = { 0 };

	return !SYSCALL(newfstatat, AT_FDCWD, path, &found) && !SYSCALL(fstat, fd, &wanted) &&
	       found.st_dev == wanted.st_dev && found.st_ino == wanted.st_ino;
}

static char *put_number(char *text, unsigned number)
{
	if (number >= 10)
		text = put_number(text, number / 10);
	*text++ = '0' + number % 10;
	*text = '\0';
	return text;
}

static bool has_other_threads(void)
{
	struct stat threads = { 0 };

	SYSCALL(newfstatat, AT_FDCWD, "/proc/self/task", &threads);
	return threads.st_nlink > 3; /* two, and one for each thread */
}

/*
 * An inherited descriptor works for any user, in any namespace, and even once heaptap has gone. But
 * system() would hold it for long, and another thread's child would inherit it too, and keep it.
 */
static bool should_lend(enum launch_way way, const struct connection_reply *answer)
{
	if (way == LAUNCH_SHELL || (way == LAUNCH_SPAWN && has_other_threads()))
		return !leads_to(answer->reply.library_path, answer->descriptors[0]);
	return way != LAUNCH_SPAWN_CLOSING;
}

static void offer_library(struct launch *launch, enum launch_way way,
			  const struct connection_reply *answer)
{
	const int fd = answer->descriptors[0];

	stpcpy(launch->library_path, answer->reply.library_path);
	if (should_lend(way, answer)) {
		launch->lent_fd = SYSCALL(fcntl, fd, F_DUPFD, FIRST_LENT_DESCRIPTOR);
		/* A spawn's actions may use the lower numbers. */
		if (launch->lent_fd < 0 && way != LAUNCH_SPAWN)
			launch->lent_fd = SYSCALL(fcntl, fd, F_DUPFD, STDERR_FILENO + 1);
	}
	if (launch->lent_fd >= 0)
		put_number(stpcpy(launch->library_path, LENT_PATH_PREFIX), launch->lent_fd);
	if (leads_to(launch->library_path, fd))
		return;
	SYSCALL(close, launch->lent_fd);
	launch->lent_fd = -1;
	launch->library_path[0] = '\0';
	launch->request.obstacle = OBSTACLE_OUT_OF_REACH;
	launch->request.kind = REQUEST_LATE_OBSTACLE;
	client_send(launch->socket, &launch->request);
}

void launch_begin(struct launch *launch, enum launch_way way,
		  const struct launched_program *program)
{
	const enum request_kind kind = way == LAUNCH_EXEC ? REQUEST_WILL_EXEC : REQUEST_WILL_SPAWN;
	struct connection_reply answer;

	*launch = (struct launch){ .request.kind = kind, .socket = -1, .lent_fd = -1 };
	if (!library.is_started)
		image_join();
	if (!heaptap_is_alive())
		return;

	const bool is_found = exists(program);

	/* Shells try one folder after another. */
	if (!is_found && way != LAUNCH_SPAWN_CLOSING)
		return;
	describe(program->arguments, launch->request.command, sizeof(launch->request.command));
	launch->request.obstacle = is_found ? find_obstacle(program) : OBSTACLE_OUT_OF_REACH;
	if (!client_ask(&launch->request, 1, &answer)) {
		client_count_missed();
		return;
	}
	launch->socket = answer.socket;
	if (launch->request.obstacle == OBSTACLE_NONE)
		offer_library(launch, way, &answer);
	SYSCALL(close, answer.descriptors[0]);
}

void launch_tell(struct launch *launch, enum request_kind outcome, pid_t child)
{
	if (launch->socket < 0)
		return;
	launch->request.kind = outcome;
	launch->request.child = child;
	client_send(launch->socket, &launch->request);
	SYSCALL(close, launch->socket);
}

void launch_end(const struct launch *launch)
{
	if (launch->lent_fd >= 0)
		SYSCALL(close, launch->lent_fd);
}

const char *launch_search(const char *name, char *buffer)
{
	return program_find(name, environment_get(environ, "PATH"), buffer);
}
