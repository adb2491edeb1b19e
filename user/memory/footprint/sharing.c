/*
 * smaps and smaps_rollup would keep a large process's mmap and brk waiting. Its pagemap tells which
 * pages it has to itself, and the kernel drops the lock for each 2 MiB of that.
 */
#include "memory/footprint/sharing.h"

#include <fcntl.h>

#include "memory/pagemap.h"

#define WINDOW_PAGES 512
/* In a mapping that is emptier than this, the resident pages are looked for first. */
#define MAX_PAGES_PER_RESIDENT 8
/* Counting a page's sharers takes a system call. A prime, so as not to follow the data's layout. */
#define SHARED_PAGES_PER_SAMPLE 61
#define WINDOWS_BETWEEN_CHECKS 64

struct page_count {
	struct process_memory *memory;
	int sharers_fd;	      /* /proc/kpagecount, which is for root */
	uint64_t window_page; /* the first that `window` has; 0 before any is read */
	uint64_t window[WINDOW_PAGES];
	uint64_t windows;
	uint64_t private_pages;
	uint64_t shared_pages;
	uint64_t fork_shared_pages;
	uint64_t samples;
	double sampled_shares; /* the sum of 1 / sharers */
};

static void sample_sharers(struct page_count *count, uint64_t frame)
{
	uint64_t sharers;

	if (!frame ||
	    pread(count->sharers_fd, &sharers, sizeof(sharers), frame * sizeof(sharers)) <= 0 ||
	    !sharers)
		return;
	count->samples++;
	count->sampled_shares += 1.0 / sharers;
}

static void count_page(struct page_count *count, uint64_t entry)
{
	if (!(entry & ENTRY_PRESENT))
		return;
	if (entry & ENTRY_EXCLUSIVE) {
		count->private_pages++;
	} else if (!pagemap_is_zero_page(entry)) {
		count->fork_shared_pages += !(entry & ENTRY_FILE);
		if (count->shared_pages++ % SHARED_PAGES_PER_SAMPLE == 0)
			sample_sharers(count, entry & ENTRY_FRAME);
	}
}

static bool read_window(struct page_count *count, uint64_t page)
{
	if (++count->windows % WINDOWS_BETWEEN_CHECKS == 0 &&
	    process_memory_must_stop(count->memory))
		return false;
	count->window_page = page;
	/* The read is short at the end of the address space. */
	memset(count->window, 0, sizeof(count->window));
	return pread(count->memory->pagemap_fd, count->window, sizeof(count->window),
		     page * sizeof(*count->window)) > 0;
}

static bool count_range(struct page_count *count, struct address_range range)
{
	const uint64_t page_bytes = count->memory->pages.page_bytes;
	const uint64_t end = range.end / page_bytes;

	for (uint64_t page = range.start / page_bytes; page < end; page++) {
		if ((!count->windows || page - count->window_page >= WINDOW_PAGES) &&
		    !read_window(count, page))
			return false;
		count_page(count, count->window[page - count->window_page]);
	}
	return true;
}

static bool count_area(struct page_count *count, const struct area *area)
{
	const struct mapping *mapping = &area->mapping;

	if ((mapping->end - mapping->start) / MAX_PAGES_PER_RESIDENT <= area->usage.rss_bytes)
		return count_range(count, (struct address_range){ mapping->start, mapping->end });

	g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(struct address_range));

	pagemap_find(count->memory->pagemap_fd, mapping, PAGE_PRESENT, ranges);
	FOR_EACH(const struct address_range, range, ranges)
		if (!count_range(count, *range))
			return false;
	return true;
}

/* Returns false if the process has gone, or time has run out. */
static bool count_by_pagemap(struct process_memory *memory, struct usage *total)
{
	const struct smaps *smaps = &memory->smaps;
	AUTO_CLOSE int sharers_fd = open("/proc/kpagecount", O_RDONLY | O_CLOEXEC);
	struct page_count count = { .memory = memory, .sharers_fd = sharers_fd };

	for (const struct area *area = smaps->areas; area < smaps->areas + smaps->count; area++)
		if (area->usage.rss_bytes && !count_area(&count, area))
			return false;
	total->private_bytes = count.private_pages * memory->pages.page_bytes;
	total->fork_shared_bytes = count.fork_shared_pages * memory->pages.page_bytes;
	total->pss_bytes = UNMEASURED;
	if (count.samples)
		total->pss_bytes = total->private_bytes +
				   (uint64_t)(count.sampled_shares / count.samples *
					      count.shared_pages * memory->pages.page_bytes);
	else if (!count.shared_pages)
		total->pss_bytes = total->private_bytes;
	return true;
}

/* Pages come and go between the counts. */
static struct figure within_rss(uint64_t bytes, const struct usage *total)
{
	return bytes == UNMEASURED ? NOT_MEASURED : figure_of(MIN(bytes, total->rss_bytes));
}

void sharing_read(struct process_memory *memory, struct memory_reading *reading)
{
	struct usage total = memory->smaps.total;

	if (!memory->smaps.has_sharing && !count_by_pagemap(memory, &total))
		return;
	reading->pss_bytes = within_rss(total.pss_bytes, &total);
	reading->private_bytes = within_rss(total.private_bytes, &total);
	reading->fork_shared_bytes = within_rss(total.fork_shared_bytes, &total);
}
