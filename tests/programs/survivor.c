/*
 * survivor CASE [ARGUMENT...]
 *
 * Does things that a library inside the process could break, or be broken by. Each case allocates
 * blocks of MARKED bytes, so that a trace can be checked.
 */
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "scenes.h"

#define MARKED 7777
#define THREADS 4
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))

static char **arguments;

static _Noreturn void fail(const char *what)
{
	fprintf(stderr, "failed: %s\n", what);
	exit(1);
}

__attribute__((noinline)) static void churn(long count)
{
	while (count--)
		free(malloc(MARKED));
}

static void await_child(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void in_threads(int count, size_t stack_bytes, void *(*work)(void *))
{
	pthread_t threads[THREADS];
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, stack_bytes);
	for (int i = 0; i < count; i++)
		CHECK(!pthread_create(&threads[i], &attributes, work, NULL));
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

static void churn_a_little(void)
{
	churn(1000);
}

static void *churn_in_thread(void *unused)
{
	pthread_setname_np(pthread_self(), "churner");
	churn(1);
	pthread_setname_np(pthread_self(), "churned");
	return unused;
}

static void many_small_threads(void)
{
	for (int i = 0; i < 1000 / THREADS; i++)
		in_threads(THREADS, PTHREAD_STACK_MIN, churn_in_thread);
}

static void close_everything(void)
{
	for (int i = 0; i < 10; i++) {
		closefrom(3);
		CHECK(open("/dev/null", O_RDONLY) == 3);
		churn(100);
	}
}

static void keep_errno(void)
{
	for (int i = 0; i < 1000; i++) {
		errno = EDOM;
		churn(1);
		CHECK(errno == EDOM);
	}
}

static void churn_on_signal(int number)
{
	(void)number;
	churn(500);
}

static void on_other_stacks(void)
{
	enum {
		BYTES = 1 << 16
	};
	static ucontext_t home, away;
	char *stacks = mmap(NULL, 3 * BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
	const stack_t stack = { .ss_sp = stacks + BYTES, .ss_size = BYTES };

	mprotect(stacks + 2 * BYTES, BYTES, PROT_NONE);
	sigaltstack(&stack, NULL);
	sigaction(SIGUSR1,
		  &(struct sigaction){ .sa_handler = churn_on_signal, .sa_flags = SA_ONSTACK },
		  NULL);
	raise(SIGUSR1);
	getcontext(&away);
	away.uc_stack = stack;
	away.uc_link = &home;
	makecontext(&away, (void (*)(void))churn_on_signal, 1, 0);
	swapcontext(&home, &away);
}

/* One arena and no cache: what one thread's realloc lets go of, another is given at once. */
static void *trade(void *unused)
{
	static void *_Atomic market[8];

	for (unsigned i = 0; i < 50000; i++) {
		void *block = atomic_exchange(&market[i % 8], NULL);

		block = realloc(block, i % 3 ? 2000 + i % 7 * 1000 : MARKED);
		free(atomic_exchange(&market[i * 5 % 8], block));
	}
	return unused;
}

static void trade_blocks(void)
{
	in_threads(THREADS, 1 << 20, trade);
}

static void *fork_children(void *unused)
{
	for (int i = 0; i < 5; i++) {
		/* The second kind runs no fork handlers. */
		const pid_t child = i % 2 ? _Fork() : fork();

		if (!child) {
			void *volatile page =
				mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANON, -1, 0);

			if (i % 2 == 0)
				churn(3);
			_exit(page == MAP_FAILED);
		}
		churn(50);
		await_child(child);
	}
	return unused;
}

static void fork_in_threads(void)
{
	in_threads(THREADS, 1 << 20, fork_children);
}

/* For each line of input it fills its ring many times over, starts programs, and answers. */
static void serve(void)
{
	printf("%d\n", getpid());
	for (char line[8]; !fflush(stdout) && fgets(line, sizeof(line), stdin); puts("done")) {
		pid_t child;

		churn(200000);
		CHECK(!system("exit 0"));
		if (!(child = fork()))
			_exit(execlp("true", "true", NULL));
		await_child(child);
	}
}

/* Changes words at random in what it shares with heaptap, short of the rules that it walks by. */
static void scribble(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	uint64_t *start, *end;
	char line[512];

	srandom(atoi(arguments[2]));
	churn(100);
	while (fgets(line, sizeof(line), maps)) {
		if (!strstr(line, "heaptap-channel") ||
		    sscanf(line, "%p-%p", (void **)&start, (void **)&end) != 2 ||
		    (char *)end - (char *)start > 1 << 20)
			continue;
		for (int round = 0; round < 2000; round++) {
			churn(50);
			for (int i = 0; i < 20; i++)
				((uint8_t *)start)[random() % ((char *)end - (char *)start)] =
					random();
		}
		return;
	}
	fail("no ring");
}

static void crash(void)
{
	churn(1000);
	raise(atoi(arguments[2]));
}

static void exit_from_handler(void)
{
	signal(SIGALRM, _exit);
	ualarm(20000, 0);
	churn(-1);
}

static void leave_an_orphan(void)
{
	if (fork())
		return;
	closefrom(0);
	usleep(300000);
	creat("orphan-ended", 0600);
}

static void look_for_extensions(void)
{
	const char *const names[] = { "mallocx", "tc_malloc", "mi_malloc", "free_sized", "_Znwm" };

	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
		if (dlsym(RTLD_DEFAULT, names[i]))
			puts(names[i]);
}

/* Sites of very different sizes and counts, for estimates. */
#define SITE(name, count, size)                            \
	__attribute__((noinline)) static void name(void)   \
	{                                                  \
		for (int i = 0; i < (count); i++)          \
			free(realloc(malloc(size), size)); \
	}
SITE(tiny, 3000000, 24)
SITE(medium, 100000, 1000)
SITE(large, 1000, 100000)

static void three_sizes(void)
{
	tiny();
	medium();
	large();
}

/* As a library that is opened with RTLD_DEEPBIND does, or a foreign function interface. */
static void reach_past_preloads(void)
{
	void *libc = dlopen("libc.so.6", RTLD_NOW);
	void *(*const allocate)(size_t) = dlsym(libc, "malloc");
	void (*const release)(void *) = dlsym(libc, "free");

	for (int i = 0; i < 1000; i++)
		release(allocate(MARKED));
}

static void open_second_libc(void)
{
	CHECK(dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW));
}

static void forbid_the_clock(void)
{
	churn(1000);
	prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
	churn(1000);
}

static void find_auxiliary_vector(void)
{
	char **end = environ;

	while (*end)
		end++;
	for (const Elf64_auxv_t *entry = (void *)(end + 1); entry->a_type != AT_PAGESZ; entry++)
		CHECK(entry->a_type != AT_NULL);
	churn_a_little();
}

int main(int count, char **words)
{
	static const struct scene scenes[] = {
		{ "churn", churn_a_little },
		{ "threads", many_small_threads },
		{ "close", close_everything },
		{ "errno", keep_errno },
		{ "stacks", on_other_stacks },
		{ "trade", trade_blocks },
		{ "forks", fork_in_threads },
		{ "serve", serve },
		{ "scribble", scribble },
		{ "crash", crash },
		{ "extensions", look_for_extensions },
		{ "three-sizes", three_sizes },
		{ "orphan", leave_an_orphan },
		{ "alarm", exit_from_handler },
		{ "deep", reach_past_preloads },
		{ "second-libc", open_second_libc },
		{ "no-clock", forbid_the_clock },
		{ "auxv", find_auxiliary_vector },
	};

	arguments = words;
	return PLAY_SCENE(scenes, count > 1 ? words[1] : NULL);
}
