/*
 * footprint SHAPE STEPS [grow]: makes memory outside malloc's blocks, prints its pid, and waits for
 * the end of its input. With `grow`, it meanwhile takes 50 more steps a second.
 */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define STEP_BYTES (128 << 10)
#define STEP_MS 20
#define MAX_STEPS 1024

static volatile char *table;
static char filling[STEP_BYTES];

static void *note_tid(void *tid)
{
	*(volatile long *)tid = syscall(SYS_gettid);
	return NULL;
}

static pthread_t run_thread(void)
{
	volatile long tid = 0;
	pthread_t thread;

	pthread_create(&thread, NULL, note_tid, (void *)&tid);
	while (!tid || !syscall(SYS_tgkill, getpid(), tid, 0))
		usleep(100);
	return thread;
}

static void leave_thread(int step __attribute__((unused)))
{
	run_thread();
}

/* Twenty at a time, so that glibc is left with stacks to keep. */
static void release_threads(int step __attribute__((unused)))
{
	pthread_t threads[20];

	for (int i = 0; i < 20; i++)
		threads[i] = run_thread();
	for (int i = 0; i < 20; i++)
		i % 2 ? pthread_join(threads[i], NULL) : pthread_detach(threads[i]);
}

static int fill(int fd)
{
	if (write(fd, filling, STEP_BYTES) != STEP_BYTES)
		abort();
	return fd;
}

static int new_memfd(int step)
{
	char name[32];

	snprintf(name, sizeof(name), "frame-%d", step);
	return fill(memfd_create(name, 0));
}

static int map(int fd)
{
	memset(mmap(NULL, STEP_BYTES, PROT_WRITE, MAP_SHARED, fd, 0), 1, STEP_BYTES);
	return fd;
}

static void map_memfd(int step)
{
	close(map(new_memfd(step)));
}

static void map_and_keep_memfd(int step)
{
	map(new_memfd(step));
}

static void keep_memfd_twice(int step)
{
	if (dup(new_memfd(step)) < 0)
		abort();
}

static void cycle_memfds(int step)
{
	static int pool[32];

	if (step % 32 == 0 && step)
		for (int i = 0; i < 32; i++)
			close(pool[i]);
	pool[step % 32] = new_memfd(step);
}

static void keep_deleted_file(int step __attribute__((unused)))
{
	char path[] = "/dev/shm/spool.XXXXXX";

	fill(mkstemp(path));
	unlink(path);
}

static void read_table(int step)
{
	for (int i = 0; i < STEP_BYTES; i += 4096)
		(void)table[(size_t)step * STEP_BYTES + i];
}

static void write_table(int step)
{
	for (int i = 0; i < STEP_BYTES; i += 4096)
		table[(size_t)step * STEP_BYTES + i]++;
}

static void rest(int step)
{
}

static void map_database(size_t bytes)
{
	table = mmap(NULL, bytes, PROT_READ, MAP_SHARED, open("store.db", O_RDONLY), 0);
}

static void map_buffers(size_t bytes)
{
	table = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

/* Only the two workers return. */
static void fork_workers(size_t bytes)
{
	table = memset(malloc(bytes), 1, bytes);
	for (int i = 0; i < 2; i++)
		if (!fork())
			return;
	exit(getchar() != EOF);
}

/* So many mappings that heaptap does not read smaps. */
static void fork_wide_workers(size_t bytes)
{
	for (int i = 0; i < 11000; i++)
		if (mmap(NULL, 4096, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			 0) == MAP_FAILED)
			abort();
	fork_workers(bytes);
}

static const struct shape {
	const char *name;
	void (*step)(int step);
	void (*prepare)(size_t bytes);
} shapes[] = {
	{ "unjoined", leave_thread },
	{ "joined", release_threads },
	{ "mapped", map_memfd },
	{ "mapped_and_open", map_and_keep_memfd },
	{ "open", keep_memfd_twice },
	{ "pool", cycle_memfds },
	{ "deleted", keep_deleted_file },
	{ "database", read_table, map_database },
	{ "buffers", write_table, map_buffers },
	{ "copying", write_table, fork_workers },
	{ "copying_wide", write_table, fork_wide_workers },
	{ "sharing", rest, fork_workers },
};

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(int argc, char **argv)
{
	const struct shape *shape = shapes;
	struct pollfd input = { .events = POLLIN };
	const int first_steps = atoi(argv[2]);
	int step = 0;

	while (strcmp(shape->name, argv[1]) != 0)
		shape++;
	if (shape->prepare)
		shape->prepare((size_t)MAX_STEPS * STEP_BYTES);
	while (step < first_steps)
		shape->step(step++);
	dprintf(STDOUT_FILENO, "%d\n", getpid());

	/* Steps follow the clock, so the rate is the same on a busy machine. */
	for (const long start_ms = now_ms(); !poll(&input, 1, argc > 3 ? STEP_MS : -1);)
		while (step < MAX_STEPS && step - first_steps < (now_ms() - start_ms) / STEP_MS)
			shape->step(step++);
	return 0;
}
