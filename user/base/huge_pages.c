#include "base/huge_pages.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

#define CACHE_LINE_BYTES 64
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

void drop_pages(void *bytes, size_t size)
{
	if (madvise(bytes, size, MADV_DONTNEED))
		memset(bytes, 0, size);
}

void *huge_pages_new(size_t size)
{
	const bool is_huge = size >= HUGE_PAGE_BYTES;
	char *bytes = g_aligned_alloc(1, size ?: 1, is_huge ? HUGE_PAGE_BYTES : CACHE_LINE_BYTES);
	const size_t whole_bytes = size - size % HUGE_PAGE_BYTES;

	if (is_huge) {
		madvise(bytes, whole_bytes, MADV_HUGEPAGE);
		drop_pages(bytes, whole_bytes);
	}
	memset(bytes + whole_bytes, 0, size - whole_bytes);
	return bytes;
}

void huge_pages_collapse(void *bytes, size_t size)
{
	const size_t skipped = -(uintptr_t)bytes % HUGE_PAGE_BYTES;

	if (size >= skipped + HUGE_PAGE_BYTES)
		madvise((char *)bytes + skipped,
			size - skipped - (size - skipped) % HUGE_PAGE_BYTES, MADV_COLLAPSE);
}
