#include "cli/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <unistd.h>

#include "base/address_limit.h"
#include "target/signal_relay.h"

static int queue[2] = { -1, -1 };

static bool is_only_for_us(const siginfo_t *info)
{
	return info->si_signo == SIGUSR1 || info->si_signo == SIGTSTP ||
	       (info->si_signo == SIGXCPU && info->si_code == SI_KERNEL) ||
	       info->si_pid == getpid();
}

static void enqueue(int number, siginfo_t *info, G_GNUC_UNUSED void *context)
{
	const int saved = errno;

	address_limit_check_abort(info);
	if (!is_only_for_us(info))
		relay_pass_on(info);

	G_GNUC_UNUSED const ssize_t written = write(queue[1], &number, sizeof(number));

	errno = saved;
}

static bool is_ignored(int number)
{
	struct sigaction current;

	return !sigaction(number, NULL, &current) && current.sa_handler == SIG_IGN;
}

static bool is_wanted(int number, bool has_command)
{
	switch (number) {
	case SIGHUP: /* nohup means it, but a command may have a handler all the same */
		return has_command || !is_ignored(number);
	case SIGWINCH:
	case SIGURG:
		return has_command;
	case SIGINT:
	case SIGTERM:
	case SIGQUIT:
	case SIGTSTP:
	case SIGUSR1:
	case SIGUSR2:
	case SIGALRM:
	case SIGVTALRM:
	case SIGPROF:
	case SIGABRT:
	case SIGIO:
	case SIGPWR:
	case SIGSTKFLT:
	case SIGXCPU:
		return true;
	default:
		return number >= SIGRTMIN;
	}
}

int signals_catch(bool has_command)
{
	struct sigaction action = { .sa_sigaction = enqueue, .sa_flags = SA_SIGINFO | SA_RESTART };
	sigset_t caught;

	if (pipe2(queue, O_CLOEXEC | O_NONBLOCK))
		return -1;
	sigfillset(&action.sa_mask); /* so that they are passed on in their order */
	sigemptyset(&caught);
	for (int number = 1; number <= SIGRTMAX; number++)
		if (is_wanted(number, has_command) && !sigaction(number, &action, NULL))
			sigaddset(&caught, number);
	pthread_sigmask(SIG_UNBLOCK, &caught, NULL);
	/* Ignored, so that write() fails instead and the profile can still be saved. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	return queue[0];
}

int signals_next(void)
{
	int number;

	return read(queue[0], &number, sizeof(number)) == sizeof(number) ? number : 0;
}

/* Not by SIGSTOP, which a shell reports differently, and which also stops an orphaned group. */
void signals_suspend(void)
{
	struct sigaction caught;

	sigaction(SIGTSTP, &(struct sigaction){ .sa_handler = SIG_DFL }, &caught);
	raise(SIGTSTP);
	sigaction(SIGTSTP, &caught, NULL);
}
