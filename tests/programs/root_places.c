/*
 * root_places PLACE: keeps the only pointer to a block in one place, loses one block, prints a line
 * and waits. With the place "all" it has a thread for each place that a core file records.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define HELD_BYTES 3000
#define LOST_BYTES 5000
#define STACK_BYTES 65536
#define NOINLINE __attribute__((noinline))

static atomic_int threads_ready;
static __thread void *volatile thread_local_block;
static ucontext_t *contexts;

static NOINLINE void wipe_stack(void)
{
	char dead[16384];

	explicit_bzero(dead, sizeof(dead));
}

/* The address is inverted, so that no copy of it is left about. */
static NOINLINE uintptr_t new_inverted(size_t size)
{
	return ~(uintptr_t)calloc(1, size);
}

static NOINLINE void store_block(volatile void *slot, size_t size)
{
	*(volatile uintptr_t *)slot = ~new_inverted(size);
}

static void wait_for_ever(void)
{
	wipe_stack();
	threads_ready++;
	for (;;)
		syscall(SYS_ppoll, 0, 0, 0, 0, 0, 0);
}

static void in_register(void)
{
	const uintptr_t inverted = new_inverted(HELD_BYTES);

	wipe_stack();
	threads_ready++;
#ifdef __x86_64__
	__asm__ volatile(
		"mov %0, %%r13; not %%r13; 1: mov %1, %%eax; syscall; jmp 1b" ::"r"(inverted),
		"i"(SYS_pause)
		: "r13", "rax", "rcx", "r11");
#else
	__asm__ volatile("mvn x23, %0; 1: mov x0, 0; mov x1, 0; mov x2, 0; mov x3, 0; mov x8, %1; "
			 "svc 0; b 1b" ::"r"(inverted),
			 "i"(SYS_ppoll)
			 : "x23", "x0", "x1", "x2", "x3", "x8");
#endif
}

static void in_running_vector(void)
{
	uintptr_t inverted = new_inverted(HELD_BYTES);

	wipe_stack();
	threads_ready++;
#ifdef __x86_64__
	__asm__ volatile("not %0; movq %0, %%xmm9; xor %0, %0; 1: pause; jmp 1b"
			 : "+r"(inverted)::"xmm9");
#else
	__asm__ volatile("mvn %0, %0; fmov d20, %0; mov %0, 0; 1: yield; b 1b"
			 : "+r"(inverted)::"d20");
#endif
}

static void in_red_zone(void)
{
#ifdef __x86_64__
	uintptr_t inverted = new_inverted(HELD_BYTES);

	wipe_stack();
	threads_ready++;
	__asm__ volatile(
		"not %0; mov %0, -120(%%rsp); xor %0, %0; 1: mov %1, %%eax; syscall; jmp 1b"
		: "+r"(inverted)
		: "i"(SYS_pause)
		: "rax", "rcx", "r11");
#endif
	wait_for_ever();
}

static NOINLINE void on_stack(void)
{
	void *volatile block;

	store_block(&block, HELD_BYTES);
	wait_for_ever();
}

static void in_thread_local(void)
{
	store_block(&thread_local_block, HELD_BYTES);
	wait_for_ever();
}

static void on_signal(int number)
{
	(void)number;
	on_stack();
}

/* This frame lies below a stack that is the caller's local array. */
static NOINLINE void raise_on(void *stack)
{
	void *volatile block;

	store_block(&block, HELD_BYTES);
	wipe_stack();
	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = STACK_BYTES }, NULL);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_ONSTACK },
		  NULL);
	raise(SIGUSR1);
}

/* The code that a coroutine returns to has not run, so its page need not be resident. */
static NOINLINE void as_coroutine(void)
{
	madvise((void *)((uintptr_t)__builtin_return_address(0) & -(uintptr_t)getpagesize()), 1,
		MADV_DONTNEED);
	on_stack();
}

static NOINLINE void switch_to(void *stack)
{
	void *volatile block;

	store_block(&block, HELD_BYTES);
	wipe_stack();
	contexts = calloc(2, sizeof(*contexts));
	getcontext(&contexts[0]);
	contexts[0].uc_stack.ss_sp = stack;
	contexts[0].uc_stack.ss_size = STACK_BYTES;
	makecontext(&contexts[0], as_coroutine, 0);
	swapcontext(&contexts[1], &contexts[0]);
}

static void below_signal_stack(void)
{
	char stack[STACK_BYTES];

	raise_on(stack);
}

static void below_coroutine(void)
{
	char stack[STACK_BYTES];

	switch_to(stack);
}

static void on_heap_coroutine(void)
{
	switch_to(malloc(STACK_BYTES));
}

static void *mapping_with_block(int sharing)
{
	void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);

	store_block(page, HELD_BYTES);
	return page;
}

static void in_sealed_mapping(void)
{
	mprotect(mapping_with_block(MAP_PRIVATE), 1, PROT_READ);
	wait_for_ever();
}

static void in_sealed_file(void)
{
	void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE,
			  open("/etc/passwd", O_RDONLY), 0);

	store_block(page, HELD_BYTES);
	mprotect(page, 1, PROT_READ);
	wait_for_ever();
}

/* As after a fork, the page is not in the page tables. */
static void in_shared_memory(void)
{
	madvise(mapping_with_block(MAP_SHARED), 1, MADV_DONTNEED);
	wait_for_ever();
}

static void in_undumped_mapping(void)
{
	char *pages = mmap(NULL, 3 * STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	mprotect(pages + STACK_BYTES, 1, PROT_READ | PROT_WRITE);
	store_block(pages + STACK_BYTES, HELD_BYTES);
	madvise(pages + STACK_BYTES, 1, MADV_DONTDUMP);
	wait_for_ever();
}

static void in_timer(void)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGALRM };
	timer_t timer;

	store_block(&event.sigev_value.sival_ptr, HELD_BYTES);
	timer_create(CLOCK_MONOTONIC, &event, &timer);
	explicit_bzero(&event, sizeof(event));
	wait_for_ever();
}

#ifdef WITH_EPOLL
/* Prints the result of the wait, which ends when there is input. */
static void in_epoll(void)
{
	static struct epoll_event event = { .events = EPOLLIN };
	const int poller = epoll_create1(0);

	store_block((char *)&event + sizeof(event) - sizeof(event.data), HELD_BYTES);
	epoll_ctl(poller, EPOLL_CTL_ADD, STDIN_FILENO, &event);
	explicit_bzero(&event, sizeof(event));
	wipe_stack();
	threads_ready++;
	printf("epoll_wait gave %d\n", epoll_wait(poller, &event, 1, -1));
	exit(0);
}
#endif

static const struct place {
	const char *name;
	void (*keep)(void);
	int is_in_all;
} places[] = {
	{ "register", in_register, 1 },
	{ "red-zone", in_red_zone, 1 },
	{ "stack", on_stack, 1 },
	{ "thread-local", in_thread_local, 1 },
	{ "below-signal-stack", below_signal_stack, 1 },
	{ "below-coroutine", below_coroutine, 1 },
	{ "sealed-mapping", in_sealed_mapping, 1 },
	{ "sealed-file", in_sealed_file, 1 },
	{ "shared-memory", in_shared_memory, 1 },
	{ "heap-coroutine", on_heap_coroutine, 0 },
	{ "running-vector", in_running_vector, 0 },
	{ "undumped-mapping", in_undumped_mapping, 0 },
	{ "timer", in_timer, 0 },
#ifdef WITH_EPOLL
	{ "epoll", in_epoll, 0 },
#endif
};

static void *run_place(void *chosen)
{
	((const struct place *)chosen)->keep();
	return NULL;
}

/* Leaves copies of the pointer far below the caller's frame. */
static NOINLINE void leave_in_dead_stack(uintptr_t inverted)
{
	volatile uintptr_t frame[8192];

	for (size_t i = 0; i < 64; i++)
		frame[i] = ~inverted;
	(void)frame;
}

static void *lose_and_end(void *inverted)
{
	*(uintptr_t *)inverted = new_inverted(LOST_BYTES);
	thread_local_block = (void *)~*(uintptr_t *)inverted;
	leave_in_dead_stack(*(uintptr_t *)inverted);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	uintptr_t inverted;
	int count = 0;

	const char *place = argv[argc - 1];

	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	for (size_t i = 0; i < sizeof(places) / sizeof(*places); i++)
		if (!strcmp(place, places[i].name) ||
		    (!strcmp(place, "all") && places[i].is_in_all))
			count += !pthread_create(&thread, NULL, run_place, (void *)&places[i]);
	while (threads_ready < count)
		usleep(1000);
	pthread_create(&thread, NULL, lose_and_end, &inverted);
	pthread_join(thread, NULL);
	leave_in_dead_stack(inverted);
	puts("ready");
	fflush(stdout);
	wait_for_ever();
	return !count;
}
