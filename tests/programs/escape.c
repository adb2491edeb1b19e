/* As a LIBRARY, an allocator with a hook; else a program whose hook allocates, or escapes. */
#include <setjmp.h>

#include "marked.h"

#ifdef LIBRARY

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);
/* NOLINTEND(*-reserved-identifier,cert-dcl*) */

void (*large_block_hook)(void);

void *malloc(size_t size)
{
	if (size > 100000)
		large_block_hook();
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	return __libc_calloc(count, size);
}

void *realloc(void *block, size_t size)
{
	return __libc_realloc(block, size);
}

void free(void *block)
{
	__libc_free(block);
}

#else

extern void (*large_block_hook)(void);
static jmp_buf outside;

static void escape(void)
{
	longjmp(outside, 1);
}

static void allocate(void)
{
	keep_marked(1);
}

/* Allocates from that far down the stack, and leaves what lies between untouched. */
static __attribute__((noinline)) void allocate_below(size_t gap_bytes, size_t size)
{
	volatile char gap[gap_bytes];
	void *volatile block = malloc(size);

	gap[0] = !block; /* NOLINT(clang-analyzer-unix.Malloc): it is meant to stay. */
	(void)gap;
}

int main(int argc, char **argv)
{
	large_block_hook = argc > 1 ? escape : allocate;
	if (!setjmp(outside))
		allocate_below(256, 200000);
	allocate_below(argc > 1 && argv[1][0] == 's' ? 256 : 2048, MARKED_BYTES);
	return 0;
}

#endif
