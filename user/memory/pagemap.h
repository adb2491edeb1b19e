/* What a process's page tables say, through /proc/PID/pagemap. Asking touches no page. */
#pragma once

#include "memory/range.h"
#include "memory/smaps.h"

#define ENTRY_PRESENT (UINT64_C(1) << 63)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_FILE (UINT64_C(1) << 61)
#define ENTRY_EXCLUSIVE (UINT64_C(1) << 56)
#define ENTRY_FRAME ((UINT64_C(1) << 55) - 1) /* 0 to all but root */

enum page_state {
	PAGE_ABSENT,
	PAGE_PRESENT,
	PAGE_SWAPPED,
};

enum page_state pagemap_state(int pagemap_fd, uint64_t address);
/* The number of the physical page behind an address, or 0. */
uint64_t pagemap_frame(int pagemap_fd, uint64_t address);
/* Only root can tell. */
bool pagemap_is_zero_page(uint64_t entry);

/*
 * Fills an empty array of struct address_range with the pages that the area counts as anonymous
 * and resident, in order. Returns its anonymous_bytes as they are now.
 */
uint64_t pagemap_find_anonymous(int pagemap_fd, const struct area *area, GArray *ranges);

/* Adds the mapping's pages that are in this state, present or swapped, in order. */
void pagemap_find(int pagemap_fd, const struct mapping *mapping, enum page_state state,
		  GArray *ranges);

/*
 * Fills an area's usage, but for lazy_free_bytes, without keeping the process waiting. Returns
 * false if the kernel makes it rough: no huge pages, the zero page counted unless we are root, and
 * reservations left out.
 */
bool pagemap_count(int pagemap_fd, struct area *area, uint64_t process_rss_bytes);
