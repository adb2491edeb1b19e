#include "agent/preload/wait.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "agent/preload/contact.h"
#include "agent/preload/symbols.h"

static uint64_t child_faults(uint64_t if_forbidden)
{
	struct rusage usage = { 0 };

	return SYSCALL(getrusage, RUSAGE_CHILDREN, &usage) ? if_forbidden
							   : (uint64_t)usage.ru_minflt;
}

struct reaping reaping_begin(void)
{
	const struct reaping reaping = { image.channel, child_faults(0) };

	if (reaping.channel) {
		conduct_check_children(&reaping.channel->conduct, reaping.child_faults);
		reaping.channel->conduct.reaping_calls++;
	}
	return reaping;
}

bool reaping_end(struct reaping reaping)
{
	const uint64_t faults = child_faults(UINT64_MAX);

	/* A signal handler may have forked meanwhile. */
	if (reaping.channel && reaping.channel == image.channel) {
		struct conduct *conduct = &reaping.channel->conduct;
		uint64_t known = conduct->child_faults;

		while (known < faults &&
		       !atomic_compare_exchange_weak(&conduct->child_faults, &known, faults))
			;
		conduct->reaping_calls--;
	}
	return faults > reaping.child_faults;
}

int reaping_end_shell(struct reaping reaping, int wait_status)
{
	reaping_end(reaping);
	if (wait_status != -1 && WIFSIGNALED(wait_status))
		contact_note(NOTE_ENDED, 0, wait_status);
	return wait_status;
}

void reaping_check(void)
{
	reaping_end(reaping_begin());
}

/* A debugger also hears of the ends of threads and grandchildren, which it does not reap. */
static void end_wait(struct reaping reaping, pid_t child, int wait_status)
{
	const bool has_reaped = reaping_end(reaping);

	if (child > 0 && (WIFEXITED(wait_status) || WIFSIGNALED(wait_status)))
		contact_note(has_reaped ? NOTE_REAPED : NOTE_ENDED, child, wait_status);
}

pid_t reaping_end_wait(struct reaping reaping, pid_t child, const int *wait_status)
{
	end_wait(reaping, child, child > 0 ? *wait_status : 0);
	return child;
}

int reaping_end_waitid(struct reaping reaping, int result, const siginfo_t *child)
{
	if (!result && child->si_code == CLD_EXITED)
		end_wait(reaping, child->si_pid, W_EXITCODE(child->si_status, 0));
	else if (!result && (child->si_code == CLD_KILLED || child->si_code == CLD_DUMPED))
		end_wait(reaping, child->si_pid, W_EXITCODE(0, child->si_status));
	else
		reaping_end(reaping);
	return result;
}

EXPORTED pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage)
{
	const struct reaping reaping = reaping_begin();

	status = status ?: &(int){ 0 };
	return reaping_end_wait(reaping, NEXT(wait4)(pid, status, options, usage), status);
}

EXPORTED pid_t wait3(int *status, int options, struct rusage *usage)
{
	return wait4(-1, status, options, usage);
}

/* In older glibcs, wait4() is no cancellation point. */
EXPORTED pid_t waitpid(pid_t pid, int *status, int options)
{
	const struct reaping reaping = reaping_begin();

	status = status ?: &(int){ 0 };
	return reaping_end_wait(reaping, NEXT(waitpid)(pid, status, options), status);
}

EXPORTED pid_t wait(int *status)
{
	return waitpid(-1, status, 0);
}

EXPORTED int waitid(idtype_t type, id_t id, siginfo_t *child, int options)
{
	const struct reaping reaping = reaping_begin();

	child = child ?: &(siginfo_t){ 0 };
	return reaping_end_waitid(reaping, NEXT(waitid)(type, id, child, options), child);
}

EXPORTED int pclose(FILE *stream)
{
	const struct reaping reaping = reaping_begin();

	return reaping_end_shell(reaping, NEXT(pclose)(stream));
}
