/* An allocator that heaptap has never heard of. -Dmalloc=... and the like give it other names. */
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>

void *malloc(size_t size);
void *calloc(size_t count, size_t size);
void *realloc(void *block, size_t size);
void free(void *block);

#define HEADER_BYTES 16
#ifndef HEAP_BYTES
#define HEAP_BYTES (1 << 22)
#endif

static _Alignas(HEADER_BYTES) char heap[HEAP_BYTES];
static atomic_size_t used;

__attribute__((noinline)) void *malloc(size_t size)
{
	const size_t whole = (size / HEADER_BYTES + 2) * HEADER_BYTES;
	const size_t start = atomic_fetch_add(&used, whole);

	if (size > sizeof(heap) || start + whole > sizeof(heap))
		return NULL;
	memcpy(heap + start, &size, sizeof(size));
	return heap + start + HEADER_BYTES;
}

void *calloc(size_t count, size_t size)
{
	return malloc(count * size);
}

void *realloc(void *block, size_t size)
{
	void *moved = malloc(size);
	size_t old_size;

	if (block && moved) {
		memcpy(&old_size, (char *)block - HEADER_BYTES, sizeof(old_size));
		memcpy(moved, block, old_size < size ? old_size : size);
	}
	return moved;
}

void free(void *block)
{
	(void)block;
}
