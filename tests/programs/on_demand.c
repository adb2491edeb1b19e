/* Keeps one block of the size on each line of its input, and echoes the line. */
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
	char line[32];

	while (fgets(line, sizeof(line), stdin)) {
		if (!malloc(strtoul(line, NULL, 10)))
			return 1;
		fputs(line, stdout);
		fflush(stdout);
	}
	return 0;
}
