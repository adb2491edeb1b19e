/*
 * late_allocator LIBRARY [PROGRAM]: after a pause, a second thread loads LIBRARY and calls its
 * malloc. The first thread execs PROGRAM as soon as the second is stopped, or has ended.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "marked.h"

static atomic_int state_file = -1;

static void *load_and_allocate(void *path)
{
	state_file = open("/proc/thread-self/stat", O_RDONLY);

	void *(*allocate)(size_t) = dlsym(dlopen(path, RTLD_NOW), "malloc");

	for (int i = 0; i < 100; i++)
		allocate(MARKED_BYTES);
	return NULL;
}

int main(int argc, char **argv)
{
	char state[64] = "";
	pthread_t thread;

	usleep(500000);
	pthread_create(&thread, NULL, load_and_allocate, argv[1]);
	if (argc == 2)
		return pthread_join(thread, NULL);
	while (state_file < 0 ||
	       (pread(state_file, state, sizeof(state) - 1, 0) > 0 && !strstr(state, ") t ")))
		usleep(500);
	return execv(argv[2], argv + 2);
}
