/* The ways in which libc starts a child program. */
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/preload/launch.h"
#include "agent/preload/redirect.h"
#include "agent/preload/symbols.h"
#include "agent/preload/wait.h"

/* The kernel's limit for one argument, with the smallest pages. */
#define MAX_COMMAND_BYTES (32 * 4096)

/* glibc's private record of a file action. Later versions have only added kinds. */
struct action {
	enum {
		ACTION_CLOSE,
		ACTION_DUP2,
		ACTION_OPEN
	} kind;
	_Alignas(8) int fd;
	int new_fd; /* of a dup2 */
	uint64_t rest[2];
};

static bool may_close_or_chdir(const posix_spawn_file_actions_t *actions)
{
	for (int i = 0; actions && i < actions->__used; i++) {
		const struct action *action = (const struct action *)actions->__actions + i;

		if (action->kind > ACTION_OPEN ||
		    (action->kind == ACTION_DUP2 ? action->new_fd : action->fd) >=
			    FIRST_LENT_DESCRIPTOR)
			return true;
	}
	return false;
}

struct spawner {
	__typeof__(&posix_spawn) function;
	bool searches;
	int (*pid_of)(int pid_fd); /* NULL if the function gives a pid, not a pidfd */
};

static int spawn(struct spawner spawner, int *result, const char *name,
		 const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes,
		 char *const arguments[], char *const environment[])
{
	const char *path = spawner.searches ? launch_search(name, alloca(PATH_MAX)) : name;
	const struct launched_program program = { AT_FDCWD, path, arguments, environment };
	struct launch launch;
	int child = 0;

	launch_begin(&launch, may_close_or_chdir(actions) ? LAUNCH_SPAWN_CLOSING : LAUNCH_SPAWN,
		     &program);

	char *const *extended = LAUNCH_ENVIRONMENT(launch, environment);
	const struct wait_call wait_call = wait_call_begin(); /* of a child whose exec fails */
	const int error = spawner.function(&child, name, actions, attributes, arguments, extended);

	wait_call_end(wait_call);
	if (result && !error)
		*result = child;
	if (spawner.pid_of && !error && launch.request.obstacle != OBSTACLE_NONE)
		child = spawner.pid_of(child);
	launch_tell(&launch, error ? REQUEST_FAILED : REQUEST_SPAWNED, child);
	launch_end(&launch);
	return error;
}

#define DEFINE_SPAWN(name, ...)                                                                 \
	int name(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,     \
		 const posix_spawnattr_t *attributes, char *const arguments[],                  \
		 char *const environment[])                                                     \
	{                                                                                       \
		return spawn((struct spawner){ __VA_ARGS__ }, child, path, actions, attributes, \
			     arguments, environment);                                           \
	}

static __typeof__(&posix_spawn) next_pidfd_spawn, next_pidfd_spawnp;
static int (*next_pidfd_getpid)(int pid_fd);

/* clang-format off */
EXPORTED DEFINE_SPAWN(posix_spawn, NEXT(posix_spawn), false, NULL)
EXPORTED DEFINE_SPAWN(posix_spawnp, NEXT(posix_spawnp), true, NULL)
static DEFINE_SPAWN(hooked_pidfd_spawn, next_pidfd_spawn, false, next_pidfd_getpid)
static DEFINE_SPAWN(hooked_pidfd_spawnp, next_pidfd_spawnp, true, next_pidfd_getpid)

void spawn_start(void)
/* clang-format on */
{
	next_pidfd_getpid = symbol_of_libc("pidfd_getpid");
	next_pidfd_spawn = redirect_function(symbol_of_libc("pidfd_spawn"), hooked_pidfd_spawn);
	next_pidfd_spawnp = redirect_function(symbol_of_libc("pidfd_spawnp"), hooked_pidfd_spawnp);
}

/* system() and popen() pass on environ from inside libc, so the variables go in the command. */
struct shell_launch {
	struct launch launch;
	const char *command;
	size_t mapped_bytes;
};

static void extend_command(struct shell_launch *shell)
{
	const size_t size = command_room(shell->command);
	char *room = size > MAX_COMMAND_BYTES ? NULL : map_private(size);

	if (!room) {
		shell->launch.request.obstacle = OBSTACLE_OUT_OF_REACH;
		return;
	}
	command_extend(shell->command, shell->launch.library_path, room);
	shell->command = room;
	shell->mapped_bytes = size;
}

static void shell_begin(struct shell_launch *shell, const char *command)
{
	char *const arguments[] = { "sh", "-c", (char *)command, NULL };
	const struct launched_program program = { AT_FDCWD, command ? "/bin/sh" : NULL, arguments,
						  environ };

	*shell = (struct shell_launch){ .command = command };
	launch_begin(&shell->launch, LAUNCH_SHELL, &program);
	if (command && *shell->launch.library_path)
		extend_command(shell);
	/* Sent in advance, since system() may last long, or be cancelled. */
	launch_tell(&shell->launch, REQUEST_SPAWNED, 0);
}

static void shell_end(const struct shell_launch *shell)
{
	launch_end(&shell->launch);
	if (shell->mapped_bytes)
		SYSCALL(munmap, shell->command, shell->mapped_bytes);
}

EXPORTED int system(const char *command)
{
	struct shell_launch shell;

	shell_begin(&shell, command);

	const struct wait_call wait_call = wait_call_begin();
	const int wait_status = NEXT(system)(shell.command);

	shell_end(&shell);
	return wait_call_end_shell(wait_call, wait_status);
}

EXPORTED FILE *popen(const char *command, const char *mode)
{
	struct shell_launch shell;

	shell_begin(&shell, command);

	FILE *stream = NEXT(popen)(shell.command, mode);

	shell_end(&shell);
	return stream;
}
