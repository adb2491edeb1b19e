/* lives SCENE [NUMBER]: the ways in which a process begins, changes and ends. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "marked.h"
#include "scenes.h"

static char *self;
static int number;

static void in_thread(void *(*body)(void *))
{
	pthread_t thread;

	pthread_create(&thread, NULL, body, NULL);
	pthread_join(thread, NULL);
}

static void keep(void)
{
	keep_marked(number);
}

static void *exec_self(void *unused)
{
	execl(self, self, "keep", "200", NULL);
	return unused;
}

static void *fork_self(void *unused)
{
	if (!fork())
		exec_self(NULL);
	wait(NULL);
	return unused;
}

static void forks(void)
{
	void *inherited = keep_marked(100);

	if (!fork()) {
		keep_marked(200);
		free(inherited);
		_exit(0);
	}
	wait(NULL);
	free(inherited);
}

static void execs(void)
{
	keep_marked(100);
	exec_self(NULL);
}

static void execs_in_thread(void)
{
	keep_marked(100);
	in_thread(exec_self);
}

static void forks_in_thread(void)
{
	keep_marked(100);
	in_thread(fork_self);
}

static void *idle(void *unused)
{
	pause();
	return unused;
}

/* Once it has read a line. */
static void forks_in_crowd(void)
{
	pthread_t thread;

	puts("0");
	fflush(stdout);
	getchar();
	for (int i = 0; i < number; i++)
		pthread_create(&thread, NULL, idle, NULL);
	forks_in_thread();
}

static void spawns(void)
{
	char *arguments[] = { self, "keep", "200", NULL };
	pid_t child;

	keep_marked(50);
	posix_spawn(&child, self, NULL, NULL, arguments, environ);
	wait(NULL);
	keep_marked(50);
}

/* NOLINTBEGIN(clang-analyzer-*vfork,clang-analyzer-unix.Vfork): shells do this too. */
static void vforks(void)
{
	keep_marked(50);
	if (!vfork()) {
		keep_marked(50);
		exec_self(NULL);
	}
	wait(NULL);
}
/* NOLINTEND(clang-analyzer-*vfork,clang-analyzer-unix.Vfork) */

static void becomes_daemon(void)
{
	int alive[2];
	char byte;

	if (pipe(alive) || fork())
		exit(7);
	setsid();
	if (fork())
		_exit(0);
	close(alive[1]);
	if (read(alive[0], &byte, 1) == 0)
		keep_marked(300);
}

static pthread_t leader;

static void *outlive_leader(void *unused)
{
	pthread_join(leader, NULL);
	for (int i = 0; i < 20; i++) {
		usleep(1000);
		keep_marked(10);
	}
	return unused;
}

static void leader_exits(void)
{
	pthread_t thread;

	keep_marked(100);
	leader = pthread_self();
	pthread_create(&thread, NULL, outlive_leader, NULL);
	pthread_exit(NULL);
}

static void *churn(void *unused)
{
	for (int i = 0; i < 10; i++)
		free(keep_marked(1));
	return unused;
}

static void has_short_threads(void)
{
	for (int i = 0; i < number; i++)
		in_thread(churn);
}

static void has_children(void)
{
	for (int i = 0; i < number; i++) {
		if (!fork()) {
			keep_marked(500);
			_exit(0);
		}
		wait(NULL);
	}
}

static void dies(void)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	keep_marked(100);
	raise(number);
}

static void shows_user(void)
{
	keep_marked(100);
	printf("%u %u\n", getuid(), geteuid());
}

#define ALLOW(call)                                      \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static void confines_itself(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		ALLOW(SYS_brk),
		ALLOW(SYS_exit_group),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	const struct sock_fprog filter = { sizeof(rules) / sizeof(*rules), rules };

	keep_marked(50);
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		exit(1);
	keep_marked(50);
	_exit(0);
}

static ucontext_t coroutine, scheduler;

static void run_coroutine(void)
{
	for (;;) {
		void *block = keep_marked(1);

		swapcontext(&coroutine, &scheduler);
		free(block);
	}
}

static void *resume(void *unused)
{
	for (int i = 0; i < 10; i++) {
		swapcontext(&scheduler, &coroutine);
		free(keep_marked(1));
	}
	return unused;
}

static void moves_coroutine(void)
{
	static char stack[256 * 1024];

	getcontext(&coroutine);
	coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	makecontext(&coroutine, run_coroutine, 0);
	for (int i = 0; i < number; i++)
		in_thread(resume);
}

static const struct scene scenes[] = {
	{ "keep", keep },
	{ "fork", forks },
	{ "exec", execs },
	{ "exec-in-thread", execs_in_thread },
	{ "fork-in-thread", forks_in_thread },
	{ "fork-in-crowd", forks_in_crowd },
	{ "spawn", spawns },
	{ "vfork", vforks },
	{ "daemon", becomes_daemon },
	{ "leader-exits", leader_exits },
	{ "threads", has_short_threads },
	{ "children", has_children },
	{ "die", dies },
	{ "user", shows_user },
	{ "seccomp", confines_itself },
	{ "coroutine", moves_coroutine },
};

int main(int argc, char **argv)
{
	self = argv[0];
	number = argc > 2 ? atoi(argv[2]) : 0;
	return PLAY_SCENE(scenes, argc > 1 ? argv[1] : NULL);
}
