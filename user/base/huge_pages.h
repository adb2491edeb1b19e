/* For large arrays that are read at random: with small pages, every read would miss the TLB. */
#pragma once

#include <stddef.h>

#include "base/units.h"

#define HUGE_PAGE_BYTES (2 * MIB)

/* Zeros, on huge pages if they fill one. The caller frees them with g_aligned_free(). */
void *huge_pages_new(size_t size);
/* Moves what has already been written to huge pages, if the kernel can (Linux 6.1). */
void huge_pages_collapse(void *bytes, size_t size);
/* Gives whole pages back to the kernel. They read as zeros afterwards. */
void drop_pages(void *bytes, size_t size);
