/* A library that loses some blocks as it is loaded. */
#include <stdlib.h>

__attribute__((constructor)) static void lose(void)
{
	for (int i = 0; i < 100; i++)
		if (!malloc(100))
			abort();
}
