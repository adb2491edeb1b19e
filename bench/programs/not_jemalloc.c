/* Stands in for libjemalloc, with no malloc of its own, so that redis-server runs on glibc's. */
#include <errno.h>
#include <stddef.h>

int mallctl(void);
void malloc_stats_print(void);
size_t nallocx(size_t size);

int mallctl(void)
{
	return ENOENT;
}

void malloc_stats_print(void)
{
}

size_t nallocx(size_t size)
{
	return size;
}
