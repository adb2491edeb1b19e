/*
 * Every way in which libc starts a program. These may run in a vfork's child, so they change
 * nothing in memory beyond their own stack.
 */
#include <alloca.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/preload/library/contact.h"
#include "engine/preload/library/environment.h"
#include "engine/preload/library/sandbox.h"
#include "engine/preload/library/symbols.h"

/* Out of the way of those that programs choose by number. */
#define FIRST_LENT_DESCRIPTOR 900
/* The kernel's limit for one argument, with the smallest pages. */
#define MAX_COMMAND_BYTES (32 * 4096)

struct program {
	int folder;
	const char *path; /* NULL if it was not found */
	char *const *arguments;
	char *const *environment;
};

/* A program about to be started. */
struct launch {
	struct request request;
	int socket;			       /* or -1 if heaptap has not heard of it */
	int lent_fd;			       /* or -1 */
	char library_path[LIBRARY_PATH_BYTES]; /* empty unless it is to be traced */
};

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

static enum obstacle find_obstacle(const struct program *program)
{
	if (environment_get(program->environment, TICKET_VARIABLE))
		return OBSTACLE_OTHER_TRACE;
	if (environment_get(program->environment, "LD_TRACE_LOADED_OBJECTS"))
		return OBSTACLE_LISTING;
	if (!sandbox_admits_library())
		return OBSTACLE_SANDBOX;
	return program_obstacle(program->folder, program->path);
}

static bool exists(const struct program *program)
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

/* An inherited descriptor works for any user, in any namespace, and even once heaptap has gone. */
static void offer_library(struct launch *launch, const struct answer *answer, bool may_inherit)
{
	const int fd = answer->descriptors[0];

	if (may_inherit) {
		launch->lent_fd = SYSCALL(fcntl, fd, F_DUPFD, FIRST_LENT_DESCRIPTOR);
		if (launch->lent_fd < 0)
			launch->lent_fd = SYSCALL(fcntl, fd, F_DUPFD, STDERR_FILENO + 1);
		put_number(stpcpy(launch->library_path, LENT_PATH_PREFIX), launch->lent_fd);
	} else {
		stpcpy(launch->library_path, answer->reply.library_path);
	}
	if (leads_to(launch->library_path, fd))
		return;
	SYSCALL(close, launch->lent_fd);
	launch->lent_fd = -1;
	launch->library_path[0] = '\0';
	launch->request.obstacle = OBSTACLE_OUT_OF_REACH;
	launch->request.kind = REQUEST_HINDERED;
	contact_tell(launch->socket, &launch->request);
}

static void launch_begin(struct launch *launch, enum request_kind kind,
			 const struct program *program, bool has_actions)
{
	struct answer answer;

	*launch = (struct launch){ .request.kind = kind, .socket = -1, .lent_fd = -1 };
	if (!library.is_started)
		image_join();
	note_minding_children();
	if (!contact_is_alive())
		return;

	const bool is_found = exists(program);

	/* Shells try one folder after another. File actions, though, may change the folder. */
	if (!is_found && !has_actions)
		return;
	describe(program->arguments, launch->request.command, sizeof(launch->request.command));
	launch->request.obstacle = is_found ? find_obstacle(program) : OBSTACLE_OUT_OF_REACH;
	if (!contact_ask(&launch->request, 1, &answer)) {
		contact_note(NOTE_UNREACHABLE, 0, 0);
		return;
	}
	launch->socket = answer.socket;
	/* The actions may close every descriptor. */
	if (launch->request.obstacle == OBSTACLE_NONE)
		offer_library(launch, &answer, !has_actions);
	SYSCALL(close, answer.descriptors[0]);
}

static void launch_end(struct launch *launch, enum request_kind outcome, pid_t child)
{
	launch->request.kind = outcome;
	launch->request.child = child;
	if (launch->socket >= 0) {
		contact_tell(launch->socket, &launch->request);
		SYSCALL(close, launch->socket);
	}
	if (launch->lent_fd >= 0)
		SYSCALL(close, launch->lent_fd);
}

#define LAUNCH_ENVIRONMENT(launch, environment)                                             \
	(*(launch).library_path ? environment_extend(environment, (launch).library_path,    \
						     alloca(environment_room(environment))) \
				: (environment))

static const char *search(const char *name, char *buffer)
{
	return program_find(name, environment_get(environ, "PATH"), buffer);
}

/* Evaluates a call of the exec family, in which `extended` is the environment to pass. */
#define EXEC(call, ...)                                                                  \
	({                                                                               \
		const struct program program = { __VA_ARGS__ };                          \
		struct launch launch;                                                    \
		launch_begin(&launch, REQUEST_WILL_EXEC, &program, false);               \
		char *const *extended = LAUNCH_ENVIRONMENT(launch, program.environment); \
		const int result = (call);                                               \
		launch_end(&launch, REQUEST_FAILED, 0);                                  \
		result;                                                                  \
	})

EXPORTED int execve(const char *path, char *const arguments[], char *const environment[])
{
	return EXEC(NEXT(execve)(path, arguments, extended), AT_FDCWD, path, arguments,
		    environment);
}

EXPORTED int execvpe(const char *name, char *const arguments[], char *const environment[])
{
	char buffer[PATH_MAX];

	return EXEC(NEXT(execvpe)(name, arguments, extended), AT_FDCWD, search(name, buffer),
		    arguments, environment);
}

EXPORTED int fexecve(int fd, char *const arguments[], char *const environment[])
{
	return EXEC(NEXT(fexecve)(fd, arguments, extended), fd, "", arguments, environment);
}

/* glibc has had a wrapper only since 2.34. */
EXPORTED int execveat(int folder, const char *path, char *const arguments[],
		      char *const environment[], int flags)
{
	errno = -EXEC(system_call(SYS_execveat, folder, (long)path, (long)arguments, (long)extended,
				  flags, 0),
		      folder, path, arguments, environment);
	return -1;
}

EXPORTED int execv(const char *path, char *const arguments[])
{
	return execve(path, arguments, environ);
}

EXPORTED int execvp(const char *name, char *const arguments[])
{
	return execvpe(name, arguments, environ);
}

static int exec_listed(__typeof__(&execve) exec, const char *path, const char *first, va_list rest,
		       bool has_environment)
{
	size_t count = 1;
	va_list counted;

	va_copy(counted, rest);
	for (const char *argument = first; argument; count++)
		argument = va_arg(counted, const char *);
	va_end(counted);

	char **arguments = alloca(count * sizeof(char *));

	arguments[0] = (char *)first;
	for (size_t i = 1; i < count; i++)
		arguments[i] = va_arg(rest, char *);
	return exec(path, arguments, has_environment ? va_arg(rest, char **) : environ);
}

#define DEFINE_LISTED_EXEC(name, exec, has_environment)                                   \
	EXPORTED int name(const char *path, const char *first, ...)                       \
	{                                                                                 \
		va_list rest;                                                             \
		va_start(rest, first);                                                    \
		const int result = exec_listed(exec, path, first, rest, has_environment); \
		va_end(rest);                                                             \
		return result;                                                            \
	}

DEFINE_LISTED_EXEC(execl, execve, false)
DEFINE_LISTED_EXEC(execle, execve, true)
DEFINE_LISTED_EXEC(execlp, execvpe, false)

static int spawn(__typeof__(&posix_spawn) function, pid_t *pid, const char *name,
		 const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes,
		 const struct program *program)
{
	struct launch launch;
	pid_t child = 0;

	launch_begin(&launch, REQUEST_WILL_SPAWN, program, actions);

	const int error = function(&child, name, actions, attributes, program->arguments,
				   LAUNCH_ENVIRONMENT(launch, program->environment));

	launch_end(&launch, error ? REQUEST_FAILED : REQUEST_SPAWNED, child);
	if (pid && !error)
		*pid = child;
	return error;
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
			 const posix_spawnattr_t *attributes, char *const arguments[],
			 char *const environment[])
{
	return spawn(NEXT(posix_spawn), pid, path, actions, attributes,
		     &(struct program){ AT_FDCWD, path, arguments, environment });
}

EXPORTED int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
			  const posix_spawnattr_t *attributes, char *const arguments[],
			  char *const environment[])
{
	char buffer[PATH_MAX];

	return spawn(NEXT(posix_spawnp), pid, name, actions, attributes,
		     &(struct program){ AT_FDCWD, search(name, buffer), arguments, environment });
}

/* These two pass on environ from inside libc, so our variables must travel in the command. */
struct shell_launch {
	struct launch launch;
	const char *command;
	size_t mapped_bytes;
};

static void shell_begin(struct shell_launch *shell, const char *command)
{
	char *const arguments[] = { "sh", "-c", (char *)command, NULL };
	const size_t size = command ? command_room(command) : 0;
	const struct program program = { AT_FDCWD, command ? "/bin/sh" : NULL, arguments, environ };

	*shell = (struct shell_launch){ .command = command };
	launch_begin(&shell->launch, REQUEST_WILL_SPAWN, &program, false);
	if (!*shell->launch.library_path)
		return;

	const long room = size > MAX_COMMAND_BYTES
				  ? -E2BIG
				  : SYSCALL(mmap, NULL, size, PROT_READ | PROT_WRITE,
					    MAP_PRIVATE | MAP_ANONYMOUS, -1);

	if (room < 0) {
		shell->launch.request.obstacle = OBSTACLE_OUT_OF_REACH;
		return;
	}
	command_extend(command, shell->launch.library_path, (char *)room);
	shell->command = (char *)room;
	shell->mapped_bytes = size;
}

static void shell_end(struct shell_launch *shell)
{
	launch_end(&shell->launch, REQUEST_SPAWNED, 0);
	if (shell->mapped_bytes)
		SYSCALL(munmap, shell->command, shell->mapped_bytes);
}

EXPORTED int system(const char *command)
{
	struct shell_launch shell;

	shell_begin(&shell, command);

	const int status = NEXT(system)(shell.command);

	shell_end(&shell);
	return status;
}

EXPORTED FILE *popen(const char *command, const char *mode)
{
	struct shell_launch shell;

	shell_begin(&shell, command);

	FILE *stream = NEXT(popen)(shell.command, mode);

	shell_end(&shell);
	return stream;
}
