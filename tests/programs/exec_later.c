/* Says "done", waits for a line of input, and then becomes the program that its arguments name. */
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	char line[16];

	puts("done");
	fflush(stdout);
	if (argc > 1 && fgets(line, sizeof(line), stdin))
		execv(argv[1], argv + 1);
	return 1;
}
