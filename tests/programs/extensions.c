/*
 * extensions NAME...: takes a marked block from each function named, and gives it to free; or takes
 * one from malloc, and gives it to the function. Aborts if a returned size is wrong.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

#include "marked.h"

struct result {
	void *block;
	size_t size; /* from only a few */
};

typedef struct result (*any_function)(uintptr_t first, uintptr_t second, uintptr_t third);

static void *take(any_function function, const char *name)
{
	const struct result result = strstr(name, "aligned_alloc") ? function(16, MARKED_BYTES, 0)
								   : function(MARKED_BYTES, 16, 0);

	if ((strstr(name, "returning") || strstr(name, "at_least")) && result.size != 16)
		abort();
	return result.block;
}

static void use(const char *name)
{
	static const char text[MARKED_BYTES] = "twelve bytes";
	const any_function function = (any_function)dlsym(RTLD_DEFAULT, name);

	if (strstr(name, "dup"))
		free(function((uintptr_t)text, 100, 0).block);
	else if (strstr(name, "free"))
		function((uintptr_t)malloc(MARKED_BYTES), 0, 0);
	else
		free(take(function, name));
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		use(argv[i]);
	return 0;
}
