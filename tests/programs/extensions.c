/*
 * extensions NAME...: takes a marked block from each function named, and gives it to free; or takes
 * one from malloc, and gives it to the function.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

#include "marked.h"

typedef void *(*any_function)(uintptr_t first, uintptr_t second, uintptr_t third);

static void use(const char *name)
{
	static const char text[MARKED_BYTES] = "twelve bytes";
	const any_function function = (any_function)dlsym(RTLD_DEFAULT, name);

	if (strstr(name, "dup"))
		free(function((uintptr_t)text, 100, 0));
	else if (strstr(name, "free"))
		function((uintptr_t)malloc(MARKED_BYTES), 0, 0);
	else
		free(function(MARKED_BYTES, 0, 0));
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		use(argv[i]);
	return 0;
}
