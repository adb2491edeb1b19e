/* Fills a heap, prints what mimalloc or scudo itself says of that heap, and waits. */
#include <malloc.h>
#include <mimalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define UNUSED __attribute__((unused))

#define BLOCKS 20000

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* scudo 14 has no mallinfo2() */
#pragma weak mi_heap_get_default
#pragma weak mi_heap_visit_blocks

static void *volatile blocks[BLOCKS];
static size_t used_bytes, heap_bytes;

static bool add_page(const mi_heap_t *heap UNUSED, const mi_heap_area_t *page, void *block UNUSED,
		     size_t size UNUSED, void *context UNUSED)
{
	used_bytes += page->used * page->block_size;
	heap_bytes += page->committed;
	return true;
}

int main(void)
{
	char line[64];

	for (size_t i = 0; i < BLOCKS; i++)
		blocks[i] = malloc(i % 1000 ? 1 + i * 37 % 3000 : 300000 + i);
	for (size_t i = 0; i < BLOCKS; i += 3)
		free(blocks[i]);
	if (mi_heap_visit_blocks)
		mi_heap_visit_blocks(mi_heap_get_default(), false, add_page, NULL);
	else
		used_bytes = mallinfo().uordblks;
	return write(STDOUT_FILENO, line, sprintf(line, "%zu %zu\n", used_bytes, heap_bytes)) < 0 ||
	       read(STDIN_FILENO, line, 1) < 0;
}
