/*
 * To preload: bionic's face on another allocator. Its public functions are thin wrappers, and on
 * arm64 they put a tag into the top byte of each pointer.
 */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>

#ifdef __aarch64__
#define TAG (UINT64_C(0xb4) << 56)
#else
#define TAG 0
#endif

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);
bool android_mallopt(void);

__attribute__((constructor)) static void allow_tags_in_system_calls(void)
{
	if (TAG)
		prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE, 0, 0, 0);
}

static void *tagged(void *block)
{
	__asm__ volatile(""); /* keeps the wrapper's frame, also without a tag */
	return block ? (void *)((uintptr_t)block | TAG) : NULL;
}

static void *untagged(void *block)
{
	return (void *)((uintptr_t)block & ~(uintptr_t)TAG);
}

bool android_mallopt(void)
{
	return false;
}

void *malloc(size_t size)
{
	return tagged(__libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
	return tagged(__libc_calloc(count, size));
}

void *realloc(void *block, size_t size)
{
	return tagged(__libc_realloc(untagged(block), size));
}

void free(void *block)
{
	__libc_free(untagged(block));
}
