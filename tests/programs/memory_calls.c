/* Takes memory past malloc, has malloc give some back, and makes threads wait for its lock. */
#include <heaptap.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define OWN_FRAME __attribute__((noinline))
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)

static char *volatile kept;

static OWN_FRAME void reserve_and_release(void)
{
	char *reserved = mmap(NULL, 64 * MIB, PROT_NONE, PRIVATE, -1, 0);

	kept = mmap(reserved + MIB, 16 * MIB, PROT_READ, PRIVATE | MAP_FIXED, -1, 0);
	munmap(reserved, 64 * MIB);
}

static OWN_FRAME void punch_hole(void)
{
	kept = mmap(NULL, 8 * MIB, PROT_READ, PRIVATE, -1, 0);
	munmap(kept + MIB, 3 * MIB);
	kept = mmap(NULL, 0, PROT_READ, PRIVATE, -1, 0);
}

static OWN_FRAME void remap(void)
{
	kept = mremap(mmap(NULL, MIB, PROT_READ, PRIVATE, -1, 0), MIB, 6 * MIB, MREMAP_MAYMOVE);
}

static OWN_FRAME void move_break(void)
{
	sbrk(3 * MIB);
	kept = sbrk(-(intptr_t)MIB);
}

static void give_back(void)
{
	char *blocks[128];

	free(malloc(40 * MIB));
	for (int i = 0; i < 128; i++)
		blocks[i] = memset(malloc(MIB / 16), 'x', MIB / 16);
	for (int i = 0; i < 127; i++)
		free(blocks[i]);
	malloc_trim(0);
}

/* Each call moves the break, with the lock of the only arena held. */
static atomic_bool is_over;

static OWN_FRAME void *contend(void *unused)
{
	while (!is_over)
		free(calloc(1, MIB));
	return unused;
}

/* A fork holds all of the allocator's locks. */
static void contend_in_threads(void)
{
	pthread_t threads[4];

	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	for (int i = 0; i < 4; i++)
		pthread_create(&threads[i], NULL, contend, NULL);
	for (int i = 0; i < 20; i++) {
		if (!fork())
			_exit(0);
		wait(NULL);
	}
	is_over = true;
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
	if (argc > 1 && !strcmp(argv[1], "contend")) {
		contend_in_threads();
		return 0;
	}
	give_back();
	reserve_and_release();
	punch_hole();
	remap();
	move_break();
	heaptap_report_mallinfo(&(struct heaptap_mallinfo){ 1000, 600, 400, 50 });
	return 0;
}
