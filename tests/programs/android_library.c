/* What android_app loads. It is handed the allocator, so that it needs no relocations. */
#include <stddef.h>

#define FRAME __attribute__((noinline, noclone))
#define NO_TAIL_CALL() __asm__ volatile("")

void native_entry(void *(*allocate)(size_t), void (*release)(void *));

static FRAME char *new_bitmap(void *(*allocate)(size_t))
{
	char *bitmap = allocate(1234);

	*bitmap = 1;
	return bitmap;
}

static FRAME void decode_images(void *(*allocate)(size_t), void (*release)(void *))
{
	for (int i = 0; i < 100; i++) {
		char *bitmap = new_bitmap(allocate);

		if (i % 4)
			release(bitmap);
	}
}

void native_entry(void *(*allocate)(size_t), void (*release)(void *))
{
	decode_images(allocate, release);
	NO_TAIL_CALL();
}
