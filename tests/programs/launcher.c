/*
 * launcher CASE
 *
 * Starts "launcher churn", which allocates 1000 marked blocks, through libc and without it, and
 * ends in the less usual ways.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wordexp.h>

#include "../../user/agent/shared/system.h"
#include "scenes.h"

#define MARKED 7777
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))

/* Of glibc 2.39. */
__attribute__((weak)) __typeof__(posix_spawn) pidfd_spawn, pidfd_spawnp;

#ifdef BALLAST_MIB
char ballast[(BALLAST_MIB << 20) + 1];
#endif

static char *self;
static char *child_arguments[] = { NULL, "churn", NULL };
static char *const empty[] = { NULL };

static _Noreturn void fail(const char *what)
{
	fprintf(stderr, "failed: %s\n", what);
	exit(1);
}

static void churn(void)
{
	for (int i = 0; i < 1000; i++)
		free(malloc(MARKED));
}

static void await_child(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void spawn_one(void)
{
	posix_spawn_file_actions_t actions;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, 3, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, 3, 0);
	posix_spawn_file_actions_addclose(&actions, 3);
	CHECK(!posix_spawn(&child, self, &actions, NULL, child_arguments, empty));
	await_child(child);
}

static void start_in_seven_ways(void)
{
	posix_spawn_file_actions_t actions;
	char command[4096];
	pid_t child;

	clearenv();
	spawn_one();
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, 1, 5);
	posix_spawn_file_actions_addclose(&actions, 900);
	CHECK(!posix_spawnp(&child, self, &actions, NULL, child_arguments, empty));
	await_child(child);
	snprintf(command, sizeof(command), "'%s' 'churn' && test \"$0\" = sh", self);
	CHECK(!system(command));
	CHECK(!pclose(popen(command, "r")));
	/* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork) */
	if (!(child = vfork())) {
		execle(self, self, "churn", NULL, empty);
		_exit(1);
	}
	await_child(child);
	if (!(child = fork()))
		_exit(fexecve(open(self, O_RDONLY | O_CLOEXEC), child_arguments, empty));
	await_child(child);
	CHECK(execl("/", "/", NULL) == -1 && errno == EACCES);
	execlp(self, self, "churn", NULL);
	fail("exec");
}

static void spawn_with_pidfds(void)
{
	__typeof__(&posix_spawn) const functions[] = { pidfd_spawn, pidfd_spawnp };
	siginfo_t end;
	int fd;

	for (int i = 0; i < 2 && functions[i]; i++) {
		CHECK(!functions[i](&fd, self, NULL, NULL, child_arguments, empty));
		CHECK(!waitid(3 /* P_PIDFD */, fd, &end, WEXITED) && !end.si_status);
	}
}

static void spawn_in_other_folder(void)
{
	posix_spawn_file_actions_t actions;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addchdir_np(&actions, "/bin");
	CHECK(!posix_spawn(&child, "./true", &actions, NULL, child_arguments, environ));
	await_child(child);
}

static void exec_by_number(void)
{
	syscall(SYS_execve, self, child_arguments, environ);
	fail("exec");
}

static void exec_at_by_number(void)
{
	syscall(SYS_execveat, AT_FDCWD, self, child_arguments, environ, 0);
	fail("exec");
}

static void exec_raw(void)
{
	SYSCALL(execve, self, child_arguments, environ);
	fail("exec");
}

static pid_t start_raw(void)
{
	const pid_t child = SYSCALL(clone, SIGCHLD);

	if (!child)
		exec_raw();
	return child;
}

static void exec_raw_in_fork(void)
{
	const pid_t child = fork();

	if (!child)
		exec_raw();
	await_child(child);
}

static void raw_child_among_others(void)
{
	spawn_one();
	await_child(start_raw());
	spawn_one();
}

static void raw_wait_among_others(void)
{
	spawn_one();
	CHECK(SYSCALL(wait4, start_raw()) > 0);
	spawn_one();
}

static void raw_orphan(void)
{
	start_raw();
}

/* Its child is a cat, which shows that it runs by copying a line. */
static void raw_child_that_lasts(void)
{
	self = "/bin/cat";
	child_arguments[1] = NULL;
	await_child(start_raw());
}

static void run_shells_until_told(void)
{
	while (access("enough", F_OK))
		CHECK(!system("echo"));
}

static void expand_command(void)
{
	wordexp_t words;

	CHECK(!wordexp("$(true)", &words, 0));
}

static void end_children_in_every_way(void)
{
	pid_t child;

	CHECK(posix_spawn(&child, "/", NULL, NULL, child_arguments, empty) == EACCES);
	/* NOLINTNEXTLINE(clang-analyzer-security.insecureAPI.vfork) */
	if (!vfork())
		_exit(execl("/nowhere", "", NULL));
	if (!fork())
		quick_exit(0);
	if (!fork())
		syscall(SYS_exit_group, 0);
	if (!fork())
		pthread_exit(NULL);
	if (!fork())
		_exit(daemon(0, 0));
	while (!(child = fork()))
		pause();
	kill(child, SIGKILL);
	CHECK(WIFSIGNALED(system("kill $$")));
	CHECK(syscall(SYS_wait4, -1, NULL, 0, NULL) > 0);
	CHECK(!syscall(SYS_waitid, P_ALL, 0, NULL, WEXITED, NULL));
	while (wait(NULL) > 0)
		;
}

/* More at once than the session has notes for, and one of them is a stranger. */
static void reap_in_a_burst(void)
{
	siginfo_t end;

	CHECK(!waitid(P_PID, start_raw(), &end, WEXITED | WNOWAIT));
	for (int i = 0; i < 300; i++)
		if (!vfork()) /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
			_exit(0);
	while (wait(NULL) > 0)
		;
}

static void *run_shell(void *command)
{
	CHECK(!system(command));
	return NULL;
}

/* While another thread is in system(), and after that has been cancelled. */
static void list_descriptors(void)
{
	pthread_t other;

	pthread_create(&other, NULL, run_shell, ": > started; exec sleep 100");
	while (access("started", F_OK))
		usleep(1000);
	run_shell("ls /proc/self/fd");
	pthread_cancel(other);
	pthread_join(other, NULL);
	run_shell("ls /proc/$PPID/fd");
}

int main(int count, char **words)
{
	static const struct scene scenes[] = {
		{ "churn", churn },
		{ "seven-ways", start_in_seven_ways },
		{ "spawn", spawn_one },
		{ "pidfds", spawn_with_pidfds },
		{ "other-folder", spawn_in_other_folder },
		{ "exec-by-number", exec_by_number },
		{ "execveat-by-number", exec_at_by_number },
		{ "raw-exec", exec_raw },
		{ "raw-exec-in-fork", exec_raw_in_fork },
		{ "raw-child", raw_child_among_others },
		{ "raw-wait", raw_wait_among_others },
		{ "raw-orphan", raw_orphan },
		{ "raw-cat", raw_child_that_lasts },
		{ "shells", run_shells_until_told },
		{ "wordexp", expand_command },
		{ "burst", reap_in_a_burst },
		{ "endings", end_children_in_every_way },
		{ "descriptors", list_descriptors },
	};

	self = child_arguments[0] = words[0];
	return PLAY_SCENE(scenes, count > 1 ? words[1] : NULL);
}
