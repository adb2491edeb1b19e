/* The exec family. */
#include <errno.h>
#include <stdarg.h>
#include <unistd.h>

#include "agent/preload/launch.h"
#include "agent/preload/symbols.h"

/* Evaluates a call of the exec family, in which `extended` is the environment to pass. */
#define EXEC(call, ...)                                                                  \
	({                                                                               \
		const struct launched_program program = { __VA_ARGS__ };                 \
		struct launch launch;                                                    \
		launch_begin(&launch, LAUNCH_EXEC, &program);                            \
		char *const *extended = LAUNCH_ENVIRONMENT(launch, program.environment); \
		const int result = (call);                                               \
		launch_tell(&launch, REQUEST_FAILED, 0);                                 \
		launch_end(&launch);                                                     \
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

	return EXEC(NEXT(execvpe)(name, arguments, extended), AT_FDCWD, launch_search(name, buffer),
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
