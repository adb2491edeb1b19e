/* Obeys lines of input: "load PATH", "call BYTES" and "unload". It answers each with "done". */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void)
{
	void *library = NULL;
	char line[4096];

	setlinebuf(stdout);
	puts("done");
	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		if (!strncmp(line, "load ", 5))
			library = dlopen(line + 5, RTLD_NOW);
		if (!library)
			return 1;

		void *(*entry)(size_t) = dlsym(library, "plugin_entry");

		if (!strncmp(line, "call ", 5))
			entry(atoi(line + 5));
		else if (!strcmp(line, "unload"))
			dlclose(library);
		puts("done");
	}
	return 0;
}
