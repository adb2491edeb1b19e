#include "agent/preload/wait.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "agent/preload/client.h"
#include "agent/preload/symbols.h"

static uint64_t child_faults(uint64_t if_forbidden)
{
	struct rusage usage = { 0 };

	return SYSCALL(getrusage, RUSAGE_CHILDREN, &usage) ? if_forbidden
							   : (uint64_t)usage.ru_minflt;
}

struct wait_call wait_call_begin(void)
{
	const struct wait_call wait_call = { image.channel, child_faults(0) };

	if (wait_call.channel) {
		libc_usage_check_children(&wait_call.channel->libc_usage, wait_call.child_faults);
		wait_call.channel->libc_usage.open_wait_calls++;
	}
	return wait_call;
}

bool wait_call_end(struct wait_call wait_call)
{
	const uint64_t faults = child_faults(UINT64_MAX);

	/* A signal handler may have forked meanwhile. */
	if (wait_call.channel && wait_call.channel == image.channel) {
		struct libc_usage *libc_usage = &wait_call.channel->libc_usage;
		uint64_t known = libc_usage->child_faults;

		while (known < faults &&
		       !atomic_compare_exchange_weak(&libc_usage->child_faults, &known, faults))
			;
		libc_usage->open_wait_calls--;
	}
	return faults > wait_call.child_faults;
}

int wait_call_end_shell(struct wait_call wait_call, int wait_status)
{
	wait_call_end(wait_call);
	if (wait_status != -1 && WIFSIGNALED(wait_status))
		client_note_exit(NOTE_ENDED, 0, wait_status);
	return wait_status;
}

/* A debugger is also told of the ends of threads and grandchildren, which it does not reap. */
pid_t wait_call_end_wait(struct wait_call wait_call, pid_t child, const int *wait_status)
{
	const bool has_reaped = wait_call_end(wait_call);

	if (child > 0 && (WIFEXITED(*wait_status) || WIFSIGNALED(*wait_status)))
		client_note_exit(has_reaped ? NOTE_REAPED : NOTE_ENDED, child, *wait_status);
	return child;
}

int wait_call_end_waitid(struct wait_call wait_call, int result, const siginfo_t *child)
{
	if (!result && child->si_code == CLD_EXITED)
		wait_call_end_wait(wait_call, child->si_pid,
				   &(int){ W_EXITCODE(child->si_status, 0) });
	else if (!result && (child->si_code == CLD_KILLED || child->si_code == CLD_DUMPED))
		wait_call_end_wait(wait_call, child->si_pid,
				   &(int){ W_EXITCODE(0, child->si_status) });
	else
		wait_call_end(wait_call);
	return result;
}

EXPORTED pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage)
{
	const struct wait_call wait_call = wait_call_begin();

	status = status ?: &(int){ 0 };
	return wait_call_end_wait(wait_call, NEXT(wait4)(pid, status, options, usage), status);
}

EXPORTED pid_t wait3(int *status, int options, struct rusage *usage)
{
	return wait4(-1, status, options, usage);
}

/* In older glibcs, wait4() is no cancellation point. */
EXPORTED pid_t waitpid(pid_t pid, int *status, int options)
{
	const struct wait_call wait_call = wait_call_begin();

	status = status ?: &(int){ 0 };
	return wait_call_end_wait(wait_call, NEXT(waitpid)(pid, status, options), status);
}

EXPORTED pid_t wait(int *status)
{
	return waitpid(-1, status, 0);
}

EXPORTED int waitid(idtype_t type, id_t id, siginfo_t *child, int options)
{
	const struct wait_call wait_call = wait_call_begin();

	child = child ?: &(siginfo_t){ 0 };
	return wait_call_end_waitid(wait_call, NEXT(waitid)(type, id, child, options), child);
}

EXPORTED int pclose(FILE *stream)
{
	const struct wait_call wait_call = wait_call_begin();

	return wait_call_end_shell(wait_call, NEXT(pclose)(stream));
}
