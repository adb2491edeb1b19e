/*
 * Makes blocking calls while a child sends signals that the program ignores, and prints what each
 * call did. Given "reuse", it starts children that all get one pid. Given "exit", it only
 * allocates, and given "die", it is killed at its peak.
 */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "marked.h"

#define PEAK_BYTES (32 << 20)
#define TIMEOUT_MS 50

static const struct timespec timeout = { 0, TIMEOUT_MS * 1000000L };

/* The signals never end, so neither would a call whose timeout started again. */
static _Noreturn void pester(pid_t parent)
{
	while (!kill(parent, SIGWINCH) && !kill(parent, SIGURG) && !kill(parent, SIGHUP) &&
	       !kill(parent, SIGCONT)) {
		usleep(2000);
		kill(parent, SIGCHLD);
	}
	_exit(0);
}

static void tell(const char *call, long result)
{
	printf("%s: %ld, errno %d\n", call, result, result < 0 ? errno : 0);
}

static void block(void)
{
	static char bytes[1 << 20];
	const int semaphore = semget(IPC_PRIVATE, 1, 0600);
	sigset_t none;
	int ends[2];

	sigemptyset(&none);
	socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
	setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 0, TIMEOUT_MS * 1000 },
		   sizeof(struct timeval));
	tell("read", read(ends[0], bytes, 1));
	tell("epoll_wait", epoll_wait(epoll_create1(0), &(struct epoll_event){ 0 }, 1, TIMEOUT_MS));
	tell("sigtimedwait", sigtimedwait(&none, NULL, &timeout));
	tell("semtimedop", semtimedop(semaphore, &(struct sembuf){ 0, -1, 0 }, 1, &timeout));
	semctl(semaphore, 0, IPC_RMID);
	if (!fork()) {
		close(ends[0]);
		usleep(TIMEOUT_MS * 1000);
		_exit(recv(ends[1], bytes, sizeof(bytes), MSG_WAITALL) != sizeof(bytes));
	}
	tell("write", write(ends[0], bytes, sizeof(bytes)));
}

static void *block_in_turn(void *turn)
{
	pthread_barrier_wait(turn);
	block();
	return NULL;
}

static int be_pestered(void)
{
	const pid_t parent = getpid();
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];
	pthread_barrier_t turn;
	pthread_t thread;

	signal(SIGHUP, SIG_IGN);
	/* Not later: pthread_create blocks signals, and the kernel keeps those even if ignored. */
	pthread_barrier_init(&turn, NULL, 2);
	pthread_create(&thread, NULL, block_in_turn, &turn);

	const pid_t child = fork();

	if (!child)
		pester(parent);
	block();
	pthread_barrier_wait(&turn);
	pthread_join(thread, NULL);
	while (fgets(line, sizeof(line), status))
		if (strstr(line, "TracerPid"))
			fputs(line, stdout);
	return kill(child, SIGKILL);
}

/* In a pid namespace. The nth child keeps n blocks, and exits with n. */
static int reuse_pid(int count, int pause_ms)
{
	for (int n = 1; n <= count; n++) {
		FILE *last_pid = fopen("/proc/sys/kernel/ns_last_pid", "w");

		if (!last_pid || fputs("4999", last_pid) < 0 || fclose(last_pid))
			return 1;
		if (!fork())
			keep_marked(n), exit(n);
		wait(NULL);
		usleep(1000 * pause_ms);
	}
	return 0;
}

int main(int argc, char **argv)
{
	keep_marked(100);
	if (argc < 2)
		return be_pestered();
	if (!strcmp(argv[1], "exit"))
		return 0;
	if (!strcmp(argv[1], "die")) {
		char *volatile block = malloc(PEAK_BYTES);

		memset(block, 1, PEAK_BYTES);
		raise(SIGKILL);
	}
	if (argc > 3)
		puts("ready"), fflush(stdout), getchar();
	return reuse_pid(atoi(argv[2]), argc > 3 ? 100 : 0);
}
