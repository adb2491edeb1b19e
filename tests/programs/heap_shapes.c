/*
 * Builds the heaps named by its arguments, and then answers each byte on stdin with a line of JSON:
 * its pid and its own mallinfo. A 't' first asks the allocator to return its free pages.
 * It uses no stdio streams, whose buffers would change the heap.
 */
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define MAX_BLOCKS ((size_t)1 << 25)
#define THREADS 16
#define OWN_FRAME __attribute__((noinline))

static size_t mib = 64; /* the size of each shape; an argument that is a number changes it */
static void **blocks;
static unsigned seed = 1;
static sem_t turn_over;

static void *map(size_t size, int protection, int flags)
{
	return mmap(NULL, size, protection, flags | MAP_ANONYMOUS, -1, 0);
}

static void *map_private(size_t size)
{
	return map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE);
}

static inline __attribute__((always_inline)) void *touched(size_t size)
{
	return memset(malloc(size), 'x', size);
}

static size_t fill(size_t size)
{
	const size_t count = mib * MIB / size;

	for (size_t i = 0; i < count; i++)
		blocks[i] = touched(size);
	return count;
}

static void drop_index(void)
{
	madvise(blocks, MAX_BLOCKS * sizeof(*blocks), MADV_DONTNEED);
}

static void free_all_but(size_t count, size_t one_in)
{
	for (size_t i = 0; i + 1 < count; i++)
		if (!one_in || i % one_in != one_in - 1)
			free(blocks[i]);
}

static void live(void)
{
	fill(200);
}

static void keep_last(void)
{
	free_all_but(fill(200), 0);
}

static OWN_FRAME void *make_pin(void)
{
	return touched(200);
}

static void keep_one_in_16(void)
{
	const size_t count = mib * MIB / 200;

	for (size_t i = 0; i < count; i++)
		blocks[i] = i % 16 == 15 ? make_pin() : touched(200);
	free_all_but(count, 16);
}

static void keep_one_large_in_16(void)
{
	free_all_but(fill(16000), 16);
}

static void free_half_shuffled(size_t count)
{
	for (size_t left = count; left > count / 2; left--) {
		const size_t i = rand_r(&seed) % left;

		free(blocks[i]);
		blocks[i] = blocks[left - 1];
	}
}

static void mixed(void)
{
	size_t count = 0;

	for (size_t total = 0, size; total < mib * MIB; total += size) {
		size = 1 + rand_r(&seed) % (16 << rand_r(&seed) % 12);
		blocks[count++] = touched(size);
	}
	free_half_shuffled(count);
}

static void fastbins(void)
{
	free_half_shuffled(fill(56));
}

static void bins(void)
{
	free_half_shuffled(fill(136));
}

static OWN_FRAME void direct(void)
{
	memset(map_private(mib * MIB), 'x', mib * MIB);
}

static void shared(void)
{
	memset(map(mib * MIB, PROT_READ | PROT_WRITE, MAP_SHARED), 'x', mib * MIB);
}

/* Reading maps the zero page, which is not in RSS. */
static void untouched(void)
{
	for (size_t i = 0; i < mib; i++) {
		const volatile char *block = calloc(1, MIB);

		for (size_t at = 0; at < MIB; at += getpagesize())
			(void)block[at];
	}
}

/* Blocks with mappings of their own, which the kernel merges with direct ones. */
static void large(void)
{
	for (size_t i = 0; i < mib / 4; i++) {
		touched(MIB);
		memset(map_private(MIB), 'x', MIB);
		memset(realloc(aligned_alloc(256, MIB), 3 * MIB), 'x', 3 * MIB);
	}
}

/* Zeroed blocks with the sizes of a tcache in each version, which look like an empty one. */
static void tcache_twins(void)
{
	static const size_t sizes[] = { 576, 640, 760 };
	static void *volatile held[6];

	for (size_t i = 0; i < 6; i++)
		held[i] = calloc(1, sizes[i / 2]);
	(void)held;
}

/* The header of such a block lies many pages into its mapping, and realloc() moves both. */
static void far_aligned(void)
{
	static void *volatile held[8];

	for (size_t i = 0; i < 8; i++) {
		held[i] = aligned_alloc(MIB / 8 << i, 16 * MIB);
		held[i] = i % 2 ? realloc(held[i], 64 * MIB) : held[i];
	}
}

static void one_block(void)
{
	touched(mib * MIB);
}

static void huge(void)
{
	char *start = map_private(mib * MIB);

	prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
	madvise(start, mib * MIB, MADV_HUGEPAGE);
	for (size_t at = 0; at < mib * MIB; at += 2 * MIB)
		start[at] = 'x';
}

/* MADV_COLLAPSE, from Linux 6.1, gives huge pages even where shared memory gets none by itself. */
static void huge_shared(void)
{
	const int collapse = 25;
	const int fd = memfd_create("huge", 0);
	char *room = map(mib * MIB + 2 * MIB, PROT_NONE, MAP_PRIVATE);
	char *start = room + -(size_t)room % (2 * MIB);

	prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
	if (ftruncate(fd, mib * MIB) ||
	    mmap(start, mib * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) != start)
		abort();
	memset(start, 'x', mib * MIB);
	madvise(start, mib * MIB, collapse);
	memset(start, 'x', mib * MIB);
}

static void foreign_break(void)
{
	touched(100);
	memset(sbrk(MIB), 'x', MIB);
}

static void blocked_break(void)
{
	touched(100);
	(void)mmap(sbrk(0), 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static void *take_turn(void *work)
{
	((void (*)(void))work)();
	sem_post(&turn_over);
	for (;;)
		pause();
}

static void in_threads(void (*work)(void), int count)
{
	pthread_t thread;

	for (int i = 0; i < count; i++) {
		pthread_create(&thread, NULL, take_turn, work);
		sem_wait(&turn_over);
	}
}

static void arenas(void)
{
	in_threads(keep_last, THREADS);
}

static void mixed_arenas(void)
{
	in_threads(mixed, 3);
}

static void fill_and_free(void)
{
	free(touched(mib * MIB));
}

/* Freeing a large block raises the threshold below which free() leaves an arena's top alone. */
static void tops(void)
{
	free(malloc(30 * MIB));
	in_threads(fill_and_free, THREADS);
}

static void go_deep(void)
{
	char frame[2 * MIB];

	explicit_bzero(frame, sizeof(frame));
}

static void stacks(void)
{
	in_threads(go_deep, mib / 2);
}

static void *churn(void *number)
{
	static void *held[THREADS][20000];
	unsigned own_seed = (uintptr_t)number;
	void **own = held[own_seed];

	for (size_t i = 0;; i++) {
		const size_t slot = i < 20000 ? i : (size_t)rand_r(&own_seed) % 20000;

		free(own[slot]);
		own[slot] = touched(16 + rand_r(&own_seed) % 1000);
		if (i == 100000)
			sem_post(&turn_over);
	}
}

static void busy(void)
{
	pthread_t thread;

	for (uintptr_t i = 0; i < 2; i++) {
		pthread_create(&thread, NULL, churn, (void *)i);
		sem_wait(&turn_over);
	}
}

static void *churn_large(void *unused)
{
	for (size_t i = 0;; i++) {
		static void *held[256];
		const size_t slot = i < 256 ? i : (size_t)rand_r(&seed) % 256;

		free(held[slot]);
		held[slot] = touched(mib * MIB / 512 + rand_r(&seed) % (mib * MIB / 256));
		if (i == 256)
			sem_post(&turn_over);
	}
	return unused;
}

static void busy_large(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, churn_large, NULL);
	sem_wait(&turn_over);
}

static void regrown(void)
{
	void *block = NULL;

	for (int i = 0; i < 1000; i++)
		block = realloc(block, mib * MIB + i % 2 * MIB);
}

/* Asks the kernel to swap out the main heap. */
static void swapped(void)
{
	const uintptr_t end = (uintptr_t)sbrk(0), size = mib * MIB;

	madvise((void *)(end - size), size, MADV_PAGEOUT);
}

static void swapped_shared(void)
{
	void *start = map(mib * MIB, PROT_READ | PROT_WRITE, MAP_SHARED);

	madvise(memset(start, 'x', mib * MIB), mib * MIB, MADV_PAGEOUT);
}

/* The child carries on, with every page shared. */
static void forked(void)
{
	if (fork())
		_exit(wait(NULL) < 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static const struct {
	const char *name;
	void (*build)(void);
} shapes[] = {
#define SHAPE(name)         \
	{                   \
#name, name \
	}
	SHAPE(live),	       SHAPE(keep_last),
	SHAPE(keep_one_in_16), SHAPE(mixed),
	SHAPE(fastbins),       SHAPE(bins),
	SHAPE(direct),	       SHAPE(shared),
	SHAPE(untouched),      SHAPE(large),
	SHAPE(huge),	       SHAPE(huge_shared),
	SHAPE(swapped_shared), SHAPE(foreign_break),
	SHAPE(blocked_break),  SHAPE(arenas),
	SHAPE(mixed_arenas),   SHAPE(tops),
	SHAPE(stacks),	       SHAPE(busy),
	SHAPE(forked),	       SHAPE(swapped),
	SHAPE(one_block),      SHAPE(busy_large),
	SHAPE(regrown),	       SHAPE(keep_one_large_in_16),
	SHAPE(tcache_twins),   SHAPE(far_aligned),
};

extern int mallctl(const char *, void *, size_t *, void *, size_t) __attribute__((weak));
extern void MallocExtension_ReleaseFreeMemory(void) __attribute__((weak));
extern void mi_collect(_Bool force) __attribute__((weak));
extern void __scudo_print_stats(void) __attribute__((weak));

#define SCUDO_M_PURGE (-101)

static void trim(void)
{
	if (mallctl)
		mallctl("arena.4096.purge", NULL, NULL, NULL, 0);
	else if (MallocExtension_ReleaseFreeMemory)
		MallocExtension_ReleaseFreeMemory();
	else if (mi_collect)
		mi_collect(1);
#ifdef __GLIBC__
	else if (__scudo_print_stats)
		mallopt(SCUDO_M_PURGE, 0);
	else
		malloc_trim(0);
#endif
}

static void answer(void)
{
	char line[256];
#ifdef __GLIBC__
#if __GLIBC_PREREQ(2, 33)
	const struct mallinfo2 info = mallinfo2();
#else
	const struct mallinfo info = mallinfo();
#endif
#else
	const struct {
		size_t arena, uordblks, fordblks, hblkhd;
	} info = { 0 };
#endif
	const int length = snprintf(line, sizeof(line),
				    "{\"pid\": %d, \"mallinfo\": {\"arena\": %zu, \"uordblks\": "
				    "%zu, \"fordblks\": %zu, \"hblkhd\": %zu}}\n",
				    getpid(), (size_t)info.arena, (size_t)info.uordblks,
				    (size_t)info.fordblks, (size_t)info.hblkhd);

	if (write(STDOUT_FILENO, line, length) != length)
		_exit(1);
}

int main(int argc, char **argv)
{
	/* So that what is resident does not depend on the machine's settings. */
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	blocks = map_private(MAX_BLOCKS * sizeof(*blocks));
	sem_init(&turn_over, 0, 0);
	for (int i = 1; i < argc; i++) {
		mib = strtoul(argv[i], NULL, 10) ?: mib;
		for (size_t j = 0; j < sizeof(shapes) / sizeof(*shapes); j++)
			if (!strcmp(argv[i], shapes[j].name))
				shapes[j].build();
		drop_index();
	}
	for (char request; read(STDIN_FILENO, &request, 1) == 1; answer()) {
		if (request == 't')
			trim();
	}
	return 0;
}
