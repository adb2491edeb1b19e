/* Loses some blocks and keeps others. Every block that is lost has LOST_BYTES, or is LARGE_BYTES.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenes.h"

#define LOST_BYTES 120
#define LARGE_BYTES (4 << 20)
#define SEPARATE __attribute__((noipa))

struct node {
	struct node *next;
};

static struct node *volatile kept_list;
static char *volatile kept_by_middle;
static __thread void *volatile kept_by_thread;
static volatile uintptr_t kept_with_tag;
static sem_t is_ready;

static SEPARATE struct node *new_list(int length)
{
	struct node *list = NULL;

	while (length--) {
		struct node *node = calloc(1, LOST_BYTES);

		node->next = list;
		list = node;
	}
	return list;
}

static SEPARATE void lose_list(int length)
{
	new_list(length);
	asm volatile("");
}

static SEPARATE void lose_cycle(void)
{
	struct node *pair = new_list(2);

	pair->next->next = pair;
	asm volatile("" ::: "memory");
}

static SEPARATE void lose_large(void)
{
	*(volatile char *)malloc(LARGE_BYTES) = 1;
}

static SEPARATE void keep(void)
{
	void *volatile *page =
		mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	kept_list = new_list(300);
	kept_by_middle = &((char *)calloc(1, 200))[50];
	kept_by_thread = calloc(1, 300);
	*page = calloc(1, 400);
}

static void one(void)
{
	lose_list(1);
}

static void mixed(void)
{
	lose_large();
	lose_list(1000);
	lose_cycle();
	keep();
}

static void exit_with_local(void)
{
	struct node *volatile local = new_list(10);

	exit(!local);
}

static void tagged(void)
{
	kept_with_tag = (uintptr_t)new_list(10) | (uintptr_t)0xabcd << 48;
}

/* Blocks for ever, with the only pointer to a block in a register. */
static void *hold_in_register(void *unused)
{
	void *block = new_list(5);
	volatile char used_stack[4096];

	for (size_t i = 0; i < sizeof(used_stack); i++)
		used_stack[i] = 0;
	asm volatile("" : "+r"(block));
	sem_post(&is_ready);
	for (;;) {
		syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
		asm volatile("" : "+r"(block));
	}
	return unused;
}

static SEPARATE void *churn(void *unused)
{
	sem_post(&is_ready);
	for (;;) {
		struct node *list = new_list(3);

		usleep(100);
		while (list) {
			struct node *next = list->next;

			free(list);
			list = next;
		}
	}
	return unused;
}

static void start_threads(void)
{
	pthread_t thread;

	sem_init(&is_ready, 0, 0);
	for (int i = 0; i < 6; i++) {
		pthread_create(&thread, NULL, i % 2 ? churn : hold_in_register, NULL);
		sem_wait(&is_ready);
	}
}

static void threads(void)
{
	start_threads();
	lose_list(100);
	keep();
}

static void children(void)
{
	lose_list(7);
	keep();
	if (!fork()) {
		lose_list(20);
		keep();
		_exit(0);
	}
	if (!fork())
		execl("/bin/true", "true", NULL);
	while (wait(NULL) > 0)
		;
}

static SEPARATE void cache_one(void)
{
	struct node *node = new_list(1);

	node->next = kept_list;
	kept_list = node;
}

/* Each line of input loses 50 blocks and keeps 50, among threads that churn the same size. */
static void serve(void)
{
	start_threads();
	lose_list(30);
	for (char line[8];
	     puts("ready") >= 0 && !fflush(stdout) && fgets(line, sizeof(line), stdin);) {
		lose_list(50);
		for (int i = 0; i < 50; i++)
			cache_one();
	}
}

int main(__attribute__((unused)) int argc, char **argv)
{
	static const struct scene scenes[] = {
		{ "none", keep },	  { "one", one },
		{ "mixed", mixed },	  { "local", exit_with_local },
		{ "tagged", tagged },	  { "threads", threads },
		{ "children", children }, { "serve", serve },
	};

	return PLAY_SCENE(scenes, argv[1]);
}
