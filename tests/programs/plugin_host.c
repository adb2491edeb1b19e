/* Loads, deletes, calls and unloads each library in turn. The Nth allocates 3000 + N bytes. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW);
		void *(*entry)(size_t) = library ? dlsym(library, "plugin_entry") : NULL;

		if (!entry || unlink(argv[i]))
			return 1;
		entry(3000 + i);
		printf("%p\n", (void *)entry);
		dlclose(library);
	}
	return 0;
}
