/* Prints the number of each signal that it gets, and exits with 7 at the end of its input. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

int main(void)
{
	struct signalfd_siginfo caught;
	sigset_t all;

	sigfillset(&all);
	sigdelset(&all, SIGTRAP);
	sigprocmask(SIG_SETMASK, &all, NULL);

	struct pollfd fds[] = { { .fd = signalfd(-1, &all, 0), .events = POLLIN },
				{ .fd = STDIN_FILENO, .events = POLLIN } };

	setlinebuf(stdout);
	puts("ready");
	while (!fds[1].revents)
		if (poll(fds, 2, -1) > 0 && fds[0].revents &&
		    read(fds[0].fd, &caught, sizeof(caught)) > 0)
			printf("%u\n", caught.ssi_signo);
	return 7;
}
