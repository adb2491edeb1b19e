#include "target/signal_relay.h"

#include <glib.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"

/* A service manager signals the processes of a cgroup one after another. */
#define SPREAD_NS (30 * NS_PER_MS)

struct pending_signal {
	siginfo_t signal;
	uint64_t time_ns;
};

static pid_t command_pid;
static int command_fd = -1;
static pid_t relay_pid;
static int channel = -1;

/* By the descriptor if there is one, since the pid is free once the command has been reaped. */
static void send_to_command(const siginfo_t *signal)
{
	const siginfo_t *with_value = signal->si_code == SI_QUEUE ? signal : NULL;

	if (command_fd >= 0)
		syscall(SYS_pidfd_send_signal, command_fd, signal->si_signo, with_value, 0);
	else
		kill(command_pid, signal->si_signo);
}

static bool has_received(const struct pending_signal *request)
{
	const uint64_t end_ns = request->time_ns + SPREAD_NS;
	siginfo_t own;
	sigset_t wanted;

	sigemptyset(&wanted);
	sigaddset(&wanted, request->signal.si_signo);
	for (;;) {
		const uint64_t now_ns = clock_now_ns();
		const struct timespec timeout = { .tv_nsec = end_ns - MIN(now_ns, end_ns) };

		if (sigtimedwait(&wanted, &own, &timeout) < 0)
			return false;
		if (own.si_pid == request->signal.si_pid)
			return true;
	}
}

static bool command_is_in_our_group(void)
{
	return getpgid(command_pid) == getpgrp();
}

static void *serve(G_GNUC_UNUSED void *unused)
{
	for (struct pending_signal request; recv(channel, &request, sizeof(request), 0) > 0;)
		if (!has_received(&request) || !command_is_in_our_group())
			send_to_command(&request.signal);
	_exit(0);
}

/*
 * A signal for all that are called heaptap must miss the relay, or it would pass for the group's.
 * Once its first thread has ended, a process shows neither a program nor a command line.
 */
static _Noreturn void become_relay(void)
{
	pthread_t thread;

	prctl(PR_SET_NAME, "signal-relay");
	for (int fd = 0; fd < MAX(channel, command_fd); fd++)
		if (fd != channel && fd != command_fd)
			close(fd);
	if (!pthread_create(&thread, NULL, serve, NULL))
		syscall(SYS_exit, 0);
	serve(NULL);
	abort();
}

void relay_start(pid_t command)
{
	sigset_t all, previous;
	int ends[2];

	command_pid = command;
	command_fd = (int)syscall(SYS_pidfd_open, command, 0);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	relay_pid = fork();
	channel = ends[!relay_pid];
	close(ends[!!relay_pid]);
	if (!relay_pid)
		become_relay();
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

void relay_pass_on(const siginfo_t *signal)
{
	const struct pending_signal request = { *signal, clock_now_ns() };

	/* What the command sends to its parent is not meant for itself. */
	if (!command_pid || signal->si_pid == command_pid ||
	    send(channel, &request, sizeof(request), MSG_NOSIGNAL) > 0)
		return;
	/* With no relay, only a terminal's signals are known to be for the whole group. */
	if (signal->si_code != SI_KERNEL || !command_is_in_our_group())
		send_to_command(signal);
}

bool is_relay(pid_t pid)
{
	return pid == relay_pid;
}

void relay_stop(void)
{
	command_pid = 0;
	close_fd(&channel);
	close_fd(&command_fd);
	if (relay_pid > 0)
		waitpid(relay_pid, NULL, 0);
}
