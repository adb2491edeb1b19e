/* A library that allocates before main runs. */
#include "marked.h"

__attribute__((constructor)) static void allocate_early(void)
{
	keep_marked(77);
}
