#include "target/command.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "target/process.h"

/* An empty string ends the additions to the environment, and lets the child go. */
static bool await_release(int channel)
{
	FILE *input = fdopen(channel, "r");

	for (;;) {
		char *setting = NULL;
		size_t capacity = 0;

		if (!input || getdelim(&setting, &capacity, '\0', input) <= 0)
			return false;
		if (!*setting)
			return true;
		putenv(setting);
	}
}

static _Noreturn void become(char **argv, int channel)
{
	if (!await_release(channel))
		_exit(STATUS_HEAPTAP_FAILED);
	execvp(argv[0], argv);

	const int cause = errno;

	send(channel, &cause, sizeof(cause), MSG_NOSIGNAL);
	_exit(cause == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

struct error *command_start(char **argv, struct started_command *command)
{
	int ends[2];

	TRY(process_check_proc());
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return error_errno(errno, "cannot start %s", argv[0]);

	AUTO_CLOSE int child_end = ends[1];
	const pid_t pid = fork();

	if (pid <= 0)
		close(ends[0]);
	if (!pid)
		become(argv, child_end);
	if (pid < 0)
		return error_errno(errno, "cannot start %s", argv[0]);
	/* Our own parent may have left SIGCHLD ignored, which would throw the exit status away. */
	signal(SIGCHLD, SIG_DFL);
	*command = (struct started_command){ .argv = argv, .pid = pid, .channel = ends[0] };
	return NULL;
}

void command_release(struct started_command *command, char *const *environment)
{
	for (; environment && *environment; environment++)
		send(command->channel, *environment, strlen(*environment) + 1, MSG_NOSIGNAL);
	send(command->channel, "", 1, MSG_NOSIGNAL);
	command->is_released = true;
}

void command_note_status(struct started_command *command, pid_t pid, int wait_status)
{
	if (command && !command->has_ended && pid == command->pid &&
	    (WIFEXITED(wait_status) || WIFSIGNALED(wait_status))) {
		command->has_ended = true;
		command->wait_status = wait_status;
	}
}

int stop_pending_signal(int wait_status)
{
	return wait_status >> 16 || WSTOPSIG(wait_status) == SYSCALL_STOP ? 0
									  : WSTOPSIG(wait_status);
}

void command_dismiss(struct started_command *command, pid_t tid, int wait_status)
{
	command_note_status(command, tid, wait_status);
	if (WIFSTOPPED(wait_status))
		ptrace(PTRACE_DETACH, tid, 0, stop_pending_signal(wait_status));
}

void command_reap(struct started_command *command, bool may_wait)
{
	int status;
	pid_t tid;

	while (!command->has_ended &&
	       (tid = waitpid(-1, &status, __WALL | (may_wait ? 0 : WNOHANG))) > 0)
		command_dismiss(command, tid, status);
}

struct error *command_exec_error(const struct started_command *command)
{
	int cause;

	if (recv(command->channel, &cause, sizeof(cause), MSG_DONTWAIT | MSG_PEEK) != sizeof(cause))
		return NULL;
	return error_hint(error_errno(cause, "cannot run %s", command->argv[0]),
			  cause == ENOENT ? "check its name, and PATH"
					  : "check that it is a program that you may execute");
}

void command_close(struct started_command *command)
{
	if (!command->is_released && !command->has_ended) {
		kill(command->pid, SIGKILL);
		waitpid(command->pid, NULL, __WALL);
	}
	close_fd(&command->channel);
}
