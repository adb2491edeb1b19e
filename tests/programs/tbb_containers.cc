/* Leaks 100 marked blocks through the allocator of TBB's containers, which loads libtbbmalloc. */
#include <tbb/tbb_allocator.h>

#include "marked.h"

int main()
{
	for (int i = 0; i < 100; i++)
		*tbb::tbb_allocator<char>().allocate(MARKED_BYTES) = 0;
	return 0;
}
