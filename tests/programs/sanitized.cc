// Leaks a block from each entry point, for a sanitizer to judge. Also a library with thread-local
// data.
#include <dlfcn.h>
#include <malloc.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#ifdef LIBRARY

__thread char scratch[1 << 20];

extern "C" void touch()
{
	scratch[0] = 1;
}

#else

#define KEPT_APART extern "C" __attribute__((noinline))

static const size_t BYTES = 3 << 20;
static void *volatile block;
static volatile size_t too_many = SIZE_MAX / 2;

KEPT_APART void known()
{
	block = malloc(BYTES);
	block = calloc(1, BYTES);
	block = aligned_alloc(64, BYTES);
	block = memalign(64, BYTES);
	block = valloc(BYTES);
	block = new char[BYTES];
	if (posix_memalign(const_cast<void **>(&block), 64, BYTES))
		abort();
	block = nullptr;
}

KEPT_APART void known_to_grow()
{
	block = realloc(strdup("short"), BYTES);
	block = nullptr;
}

KEPT_APART void fail()
{
	void *kept = malloc(BYTES);

	if (malloc(too_many) || realloc(kept, too_many))
		abort();
	free(kept);
	block = calloc(too_many, 4);
}

// The sanitizer's own frames have left addresses there.
KEPT_APART __attribute__((no_sanitize_address)) void wipe_stack()
{
	volatile char stack[20000];

	for (volatile char &byte : stack)
		byte = 0;
}

int main(int, char **arguments)
{
	if (strcmp(arguments[1], "leak") == 0)
		known();
	else if (strcmp(arguments[1], "grow") == 0)
		known_to_grow();
	else if (strcmp(arguments[1], "fail") == 0)
		fail();
	else if (strcmp(arguments[1], "overflow") == 0)
		block = reallocarray(nullptr, too_many, 4);
	else
		reinterpret_cast<void (*)()>(dlsym(dlopen(arguments[1], RTLD_NOW), "touch"))();
	wipe_stack();
}

#endif
