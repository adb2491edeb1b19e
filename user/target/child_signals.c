#include "target/child_signals.h"

#include <errno.h>
#include <signal.h>
#include <stddef.h>
#include <sys/eventfd.h>

static int loop_fd = -1;
static _Thread_local int diverted_fd = -1;

static void on_child_signal(int signal_number)
{
	const int saved = errno;

	(void)signal_number;
	eventfd_write(diverted_fd < 0 ? loop_fd : diverted_fd, 1);
	errno = saved;
}

static void unblock(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

void child_signals_listen(void)
{
	const struct sigaction action = { .sa_handler = on_child_signal, .sa_flags = SA_RESTART };

	if (loop_fd < 0)
		loop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	sigaction(SIGCHLD, &action, NULL);
	unblock();
}

int child_signals_fd(void)
{
	return loop_fd;
}

void child_signals_divert(int fd)
{
	diverted_fd = fd;
	unblock();
}

void child_signals_pass_on(void)
{
	eventfd_write(loop_fd, 1);
}
