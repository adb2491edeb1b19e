/* Allocates beneath each kind of frame. A block's size tells which. */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __GLIBC__
#include <ucontext.h>
#endif

#define FRAME static __attribute__((noinline))
/* After a call, keeps it from becoming a jump. */
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

FRAME void allocate(size_t size)
{
	KEEP(malloc(size));
}

static inline __attribute__((always_inline)) void inlined(void)
{
	allocate(1001);
	KEEP(0);
}

FRAME void holds_inlined(void)
{
	inlined();
}

FRAME void realigned(size_t size)
{
	_Alignas(256) char aligned[256];

	KEEP(alloca(size));
	allocate(1002);
	KEEP(aligned);
}

FRAME void on_signal(int number)
{
	allocate(1003);
	KEEP(number);
}

FRAME int compare(const void *a, const void *b)
{
	allocate(1004);
	return *(const int *)a - *(const int *)b;
}

FRAME void *in_thread(void *unused)
{
	allocate(1005);
	return unused;
}

FRAME __attribute__((constructor)) void before_main(void)
{
	allocate(1006);
	KEEP(0);
}

FRAME void after_main(void)
{
	allocate(1007);
	KEEP(0);
}

FRAME void recurse(int depth, size_t size)
{
	if (depth)
		recurse(depth - 1, size);
	else
		allocate(size);
	KEEP(0);
}

FRAME void large_frame(void)
{
	char buffer[20000];

	memset(buffer, 1, sizeof(buffer));
	allocate(1009);
	KEEP(buffer);
}

FRAME void through_libc(void)
{
	char *text;

	KEEP(asprintf(&text, "%1009d", 1));
}

#ifdef __GLIBC__
FRAME void in_coroutine(void)
{
	allocate(2001);
	KEEP(0);
}

FRAME void run_coroutine(void)
{
	static char stack[65536];
	ucontext_t caller, coroutine;

	getcontext(&coroutine);
	coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	coroutine.uc_link = &caller;
	makecontext(&coroutine, in_coroutine, 0);
	swapcontext(&caller, &coroutine);
}
#endif

int main(int argc, char **argv)
{
	int numbers[] = { 2, 1 };
	pthread_t thread;

	holds_inlined();
	realigned(strlen(argv[argc - 1]));
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal }, NULL);
	raise(SIGUSR1);
	qsort(numbers, 2, sizeof(*numbers), compare);
	pthread_create(&thread, NULL, in_thread, NULL);
	pthread_join(thread, NULL);
	atexit(after_main);
	recurse(300, 1008);
	large_frame();
	through_libc();
#ifdef __GLIBC__
	run_coroutine();
#endif
	recurse(100000, 2002);
	return 0;
}
