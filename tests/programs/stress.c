/* stress SCENE NUMBER: targets that are large, hurried or unlucky. Some wait for a line. */
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "marked.h"
#include "scenes.h"

static char *self;
static int number;
static pthread_barrier_t barrier;
static atomic_bool is_over;

static void say_pid_and_await_line(void)
{
	char line[8];

	printf("%d\n", getpid());
	if (!fgets(line, sizeof(line), stdin))
		exit(0);
}

static pthread_t start_thread(void *(*body)(void *))
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, body, NULL))
		abort();
	return thread;
}

static void keep(void)
{
	keep_marked(number);
}

static void *keep_then_churn(void *unused)
{
	keep_marked(20);
	pthread_barrier_wait(&barrier);
	while (!usleep(10000))
		free(malloc(100));
	return unused;
}

/* The process ends with all of them at work. */
static void crowd(void)
{
	pthread_barrier_init(&barrier, NULL, number + 1);
	for (int i = 0; i < number; i++)
		start_thread(keep_then_churn);
	pthread_barrier_wait(&barrier);
}

static void *spin(void *unused)
{
	while (!is_over)
		free(malloc(100));
	return unused;
}

static void stampede(void)
{
	for (int i = 0; i < number; i++)
		start_thread(spin);
	say_pid_and_await_line();
}

static void *exec_self(void *unused)
{
	execl(self, self, "keep", "7", NULL);
	return unused;
}

static void crowd_execs(void)
{
	crowd();
	pthread_join(start_thread(exec_self), NULL);
}

/* In turn a child exits, execs, is killed at its birth, and is killed a little later. */
static void brood(void)
{
	for (int i = 0; i < number; i++) {
		const pid_t child = fork();

		if (!child && i % 4 == 0)
			_exit(!keep_marked(5));
		if (!child && i % 4 == 1)
			exec_self(NULL);
		if (!child)
			execl("/bin/sleep", "sleep", "100", NULL);
		if (i % 4 == 3)
			usleep(i % 1000);
		if (i % 4 >= 2)
			kill(child, SIGKILL);
		waitpid(child, NULL, 0);
	}
}

static void mappings(void)
{
	for (int i = 0; i < number; i++)
		if (mmap(NULL, 1, i % 2 ? PROT_READ : PROT_READ | PROT_EXEC,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED ||
		    !keep_marked(1))
			abort();
}

/* Fills the kernel's buffer of notices on every CPU. */
static void flood(void)
{
	cpu_set_t allowed;
	cpu_set_t one;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		CPU_ZERO(&one);
		CPU_SET(cpu, &one);
		if (!CPU_ISSET(cpu, &allowed) || sched_setaffinity(0, sizeof(one), &one))
			continue;
		for (int i = 0; i < 4000; i++)
			munmap(mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
	}
}

static void *serve_request(void *unused)
{
	for (int i = 0; i < 1000; i++)
		free(keep_marked(1));
	return unused;
}

/* For each line, serves NUMBER requests with a thread each. */
static void batches(void)
{
	for (;;) {
		say_pid_and_await_line();
		for (int i = 0; i < number; i++)
			pthread_join(start_thread(serve_request), NULL);
	}
}

static void loads_allocator(void)
{
	say_pid_and_await_line();

	void *(*allocate)(size_t) = dlsym(dlopen("libmimalloc.so.2", RTLD_NOW), "mi_malloc");

	for (int i = 0; i < number; i++)
		allocate(MARKED_BYTES);
	say_pid_and_await_line();
}

static void *await_end(void *unused)
{
	pthread_barrier_wait(&barrier);
	return unused;
}

static pthread_barrier_t first_wave;

static void *await_first_wave(void *unused)
{
	pthread_barrier_wait(&first_wave);
	return unused;
}

static void *outlive_elders(void *unused)
{
	say_pid_and_await_line();
	pthread_barrier_wait(&first_wave);
	say_pid_and_await_line();
	pthread_barrier_wait(&barrier);
	usleep(100000);
	keep();
	say_pid_and_await_line();
	exit(0);
	return unused;
}

static void elders_leave(void)
{
	const int wave = 20; /* two waves are more threads than host the probes */

	pthread_barrier_init(&first_wave, NULL, wave + 1);
	pthread_barrier_init(&barrier, NULL, wave + 2);
	for (int i = 0; i < 2 * wave; i++)
		start_thread(i < wave ? await_first_wave : await_end);
	start_thread(outlive_elders);
	pthread_exit(await_end(NULL));
}

static void *check_blocks(void *unused)
{
	while (!is_over) {
		char *block = realloc(strdup("intact"), 200000);

		if (strcmp(block, "intact") != 0)
			abort();
		free(block);
		pthread_join(start_thread(serve_request), NULL);
	}
	return unused;
}

/* Threads, children and signals until a line comes. It aborts if anything goes amiss. */
static void busy(void)
{
	const pthread_t thread = start_thread(check_blocks);
	int status;

	signal(SIGINT, SIG_IGN);
	printf("%d\n", getpid());
	while (!poll(&(struct pollfd){ .events = POLLIN }, 1, number)) {
		const pid_t child = fork();

		if (!child)
			exec_self(NULL);
		if (waitpid(child, &status, 0) != child || status)
			abort();
	}
	is_over = true;
	pthread_join(thread, NULL);
	puts("unharmed");
}

static const struct scene scenes[] = {
	{ "keep", keep },
	{ "crowd", crowd },
	{ "crowd-execs", crowd_execs },
	{ "stampede", stampede },
	{ "brood", brood },
	{ "mappings", mappings },
	{ "flood", flood },
	{ "batches", batches },
	{ "loads-allocator", loads_allocator },
	{ "elders-leave", elders_leave },
	{ "busy", busy },
};

int main(int argc, char **argv)
{
	self = argv[0];
	number = argc > 2 ? atoi(argv[2]) : 0;
	setbuf(stdout, NULL);
	return PLAY_SCENE(scenes, argc > 1 ? argv[1] : NULL);
}
