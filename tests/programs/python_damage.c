/* Allocates while a pointer among Python's frames has a wrong value. For python_damage.py. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096
#define FRAME_BYTES 128

void *volatile kept;

void allocate_with(void **slot, void *value, size_t size)
{
	void *right = *slot;

	*slot = value;
	kept = malloc(size);
	*slot = right;
}

static void *map_page(void *address, int protection)
{
	return mmap(address, PAGE, protection,
		    MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
}

/* The slot leads to a sound copy of its frame, which then goes away, in each of four ways. */
void allocate_after_release(void **slot, size_t size)
{
	for (int way = 0; way < 4; way++) {
		const size_t bytes = way == 2 ? 64 << 20 : 120 << 10;
		char *blocks[8];
		char *copy = way < 2 ? map_page(NULL, PROT_READ | PROT_WRITE) : NULL;

		for (int i = 0; i < 8; i++)
			blocks[i] = way < 2 ? NULL : malloc(bytes);
		copy = copy ?: blocks[7] + bytes / 2;
		allocate_with(slot, memcpy(copy, *slot, FRAME_BYTES), 1);
		if (way == 0)
			munmap(copy, PAGE);
		if (way == 1)
			mprotect(copy, PAGE, PROT_NONE);
		memset(blocks[7] ? copy : (char[FRAME_BYTES]){ 0 }, 0, FRAME_BYTES);
		for (int i = 0; i < 8; i++)
			free(blocks[i]);
		allocate_with(slot, copy, size + way);
	}
}

static atomic_bool is_done;

static void *take_page_away(void *page)
{
	while (!is_done) {
		map_page(page, PROT_NONE);
		map_page(page, PROT_READ | PROT_WRITE);
		for (int i = 0; i < PAGE / 8; i++)
			((void *volatile *)page)[i] = page;
		usleep(20);
	}
	return NULL;
}

/* Another thread keeps taking away a page in which every pointer leads to that page. */
void allocate_during_releases(void **slot, int count)
{
	void *page = map_page(NULL, PROT_READ | PROT_WRITE);
	pthread_t thread;

	pthread_create(&thread, NULL, take_page_away, page);
	while (count--) {
		allocate_with(slot, page, 1);
		free(kept);
	}
	is_done = true;
	pthread_join(thread, NULL);
}
