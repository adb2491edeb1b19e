/* How processes end. heaptap is the parent of few of them, so it cannot ask the kernel. */
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/preload/library/contact.h"
#include "engine/preload/library/symbols.h"

EXPORTED void _exit(int status)
{
	contact_note(NOTE_ENDED, SYSCALL(getpid), W_EXITCODE(status & 0xff, 0));
	image_announce_exit();
	NEXT(_exit)(status);
	__builtin_unreachable();
}

EXPORTED void _Exit(int status)
{
	_exit(status);
}

static pid_t note_reaped(pid_t child, const int *status)
{
	if (child > 0 && (WIFEXITED(*status) || WIFSIGNALED(*status)))
		contact_note(NOTE_ENDED, child, *status);
	return child;
}

EXPORTED pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage)
{
	int own_status = 0;

	status = status ?: &own_status;
	note_minding_children();
	return note_reaped(NEXT(wait4)(pid, status, options, usage), status);
}

EXPORTED pid_t wait3(int *status, int options, struct rusage *usage)
{
	return wait4(-1, status, options, usage);
}

EXPORTED pid_t waitpid(pid_t pid, int *status, int options)
{
	int own_status = 0;

	status = status ?: &own_status;
	note_minding_children();
	return note_reaped(NEXT(waitpid)(pid, status, options), status);
}

EXPORTED pid_t wait(int *status)
{
	return waitpid(-1, status, 0);
}

EXPORTED int waitid(idtype_t type, id_t id, siginfo_t *child, int options)
{
	note_minding_children();

	const int result = NEXT(waitid)(type, id, child, options);

	if (result || !child || !child->si_pid)
		return result;
	if (child->si_code == CLD_EXITED)
		contact_note(NOTE_ENDED, child->si_pid, W_EXITCODE(child->si_status, 0));
	else if (child->si_code == CLD_KILLED || child->si_code == CLD_DUMPED)
		contact_note(NOTE_ENDED, child->si_pid, W_EXITCODE(0, child->si_status));
	return result;
}
