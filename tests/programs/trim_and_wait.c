/* Has glibc give memory back, then keeps a thread waiting for an arena's lock for 50 ms or more. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BLOCKS 100
#define BLOCK_BYTES 65536

static _Atomic pid_t waiter_tid;
static _Atomic int lock_is_held;

static void trim(void)
{
	void *blocks[BLOCKS];

	for (int i = 0; i < BLOCKS; i++)
		blocks[i] = memset(malloc(BLOCK_BYTES), 1, BLOCK_BYTES);
	for (int i = 0; i < BLOCKS - 1; i++)
		free(blocks[i]);
	malloc_trim(0);
}

static void *wait_for_lock(void *unused)
{
	pthread_setname_np(pthread_self(), "waiter");
	free(malloc(1));
	waiter_tid = gettid();
	while (!lock_is_held)
		continue;
	free(malloc(4321));
	return unused;
}

static int waiter_is_in_futex(void)
{
	char text[64] = "";

	snprintf(text, sizeof(text), "/proc/self/task/%d/syscall", waiter_tid);

	const int fd = open(text, O_RDONLY);
	const ssize_t size = read(fd, text, sizeof(text) - 1);

	close(fd);
	return size > 0 && atoi(text) == SYS_futex;
}

/* malloc_stats() writes to stderr while it holds the lock. */
static ssize_t hold_lock(void *cookie __attribute__((unused)),
			 const char *text __attribute__((unused)), size_t size)
{
	if (!lock_is_held++) {
		while (!waiter_is_in_futex())
			usleep(1000);
		usleep(50000);
	}
	return size;
}

int main(void)
{
	pthread_t waiter;

	mallopt(M_ARENA_MAX, 1);
	trim();
	stderr = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = hold_lock });
	setvbuf(stderr, NULL, _IONBF, 0);
	pthread_create(&waiter, NULL, wait_for_lock, NULL);
	while (!waiter_tid)
		usleep(1000);
	malloc_stats();
	return pthread_join(waiter, NULL);
}
