/*
 * A server to attach to. It prints its pid, then obeys a line at a time and answers with a pid:
 *   keep	it and each worker allocate 100 marked blocks
 *   thread	a new thread does so
 *   worker	forks a worker, which calls malloc and free once
 *   spin	allocates and frees until the next line comes
 *   exec	starts afresh
 */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "marked.h"

#define MAX_WORKERS 64

static int workers[MAX_WORKERS];
static int worker_count;

static void *keep(void *unused)
{
	keep_marked(100);
	return unused;
}

static void ask(int worker)
{
	char byte = 0;

	if (write(worker, &byte, 1) != 1 || read(worker, &byte, 1) != 1)
		exit(1);
}

static pid_t start_worker(void)
{
	int ends[2];
	char byte;

	if (worker_count == MAX_WORKERS || socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
		exit(1);
	workers[worker_count++] = ends[0];

	const pid_t child = fork();

	if (child) {
		close(ends[1]);
		ask(ends[0]);
		return child;
	}
	for (int i = 0; i < worker_count; i++)
		close(workers[i]);
	for (int served = 0; read(ends[1], &byte, 1) == 1; served++) {
		if (served)
			keep(NULL);
		else
			free(malloc(1));
		if (write(ends[1], &byte, 1) != 1)
			break;
	}
	_exit(0);
}

static void spin(void)
{
	while (!poll(&(struct pollfd){ .events = POLLIN }, 1, 0))
		for (int i = 0; i < 1000; i++)
			free(malloc(100));
}

int main(int argc, char **argv)
{
	char line[32];
	pthread_t thread;

	(void)argc;
	setbuf(stdin, NULL);
	setbuf(stdout, NULL);
	printf("%d\n", getpid());
	while (fgets(line, sizeof(line), stdin)) {
		pid_t answer = getpid();

		if (strcmp(line, "keep\n") == 0) {
			keep(NULL);
			for (int i = 0; i < worker_count; i++)
				ask(workers[i]);
		} else if (strcmp(line, "thread\n") == 0) {
			pthread_create(&thread, NULL, keep, NULL);
			pthread_join(thread, NULL);
		} else if (strcmp(line, "worker\n") == 0) {
			answer = start_worker();
		} else if (strcmp(line, "exec\n") == 0) {
			execv(argv[0], argv);
		}
		printf("%d\n", answer);
		if (strcmp(line, "spin\n") == 0)
			spin();
	}
	return 0;
}
