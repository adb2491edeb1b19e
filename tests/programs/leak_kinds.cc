/* Leaks one block in each way to allocate. Each has a size of its own, from 1001 bytes. */
#include <cstdlib>
#include <malloc.h>

#define APART extern "C" __attribute__((noinline))

#ifdef LIBRARY
APART void *from_library()
{
	void *volatile block = malloc(1009);

	return block;
}
#else
extern "C" void *from_library();

static void *volatile sink;

/* Ends in a jump, and so is in no stack. */
APART void *zeroed(size_t size)
{
	return calloc(1, size);
}

APART void lose_blocks()
{
	void *block;

	sink = malloc(1001);
	sink = calloc(1, 1002);
	sink = realloc(malloc(1), 1003);
	sink = NULL;
	sink = realloc(sink, 1004);
	sink = posix_memalign(&block, 64, 1005) ? NULL : block;
	sink = valloc(1006);
	sink = operator new(1007);
	sink = zeroed(1008);
	sink = from_library();
	sink = aligned_alloc(16, 1024);
	sink = NULL;
}

int main()
{
	lose_blocks();
	return 0;
}
#endif
