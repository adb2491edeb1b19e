#include "cli/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <unistd.h>

static int queue[2] = { -1, -1 };

static void enqueue(int number, siginfo_t *info, void *context)
{
	const struct caught_signal caught = { number, info->si_code == SI_KERNEL };
	const int saved = errno;

	(void)context;
	if (write(queue[1], &caught, sizeof(caught)) < 0)
		errno = saved;
}

static bool is_ignored(int number)
{
	struct sigaction current;

	return !sigaction(number, NULL, &current) && current.sa_handler == SIG_IGN;
}

int signals_catch(void)
{
	static const int wanted[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGUSR1 };
	const struct sigaction action = { .sa_sigaction = enqueue,
					  .sa_flags = SA_SIGINFO | SA_RESTART };

	if (pipe2(queue, O_CLOEXEC | O_NONBLOCK))
		return -1;
	for (size_t i = 0; i < G_N_ELEMENTS(wanted); i++)
		if (wanted[i] != SIGHUP || !is_ignored(SIGHUP)) /* nohup means it */
			sigaction(wanted[i], &action, NULL);
	/* These come as errors from write instead, and must not cost us the profile. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	return queue[0];
}

bool signals_next(struct caught_signal *caught)
{
	return read(queue[0], caught, sizeof(*caught)) == sizeof(*caught);
}
