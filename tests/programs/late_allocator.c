/* late_allocator LIBRARY: after a pause, a second thread loads LIBRARY and calls its malloc. */
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "marked.h"

static void *load_and_allocate(void *path)
{
	void *(*allocate)(size_t) = dlsym(dlopen(path, RTLD_NOW), "malloc");

	for (int i = 0; i < 100; i++)
		allocate(MARKED_BYTES);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	usleep(500000);
	return pthread_create(&thread, NULL, load_and_allocate, argv[argc - 1]) ||
	       pthread_join(thread, NULL);
}
