#include "memory/pagemap.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/units.h"

#define ENTRY_PRESENT (UINT64_C(1) << 63)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_FILE (UINT64_C(1) << 61)
#define ENTRY_EXCLUSIVE (UINT64_C(1) << 56)

/* PAGEMAP_SCAN of Linux 6.7, which older headers lack. */
struct scan_request {
	uint64_t size, flags, start, end, walk_end, vec, vec_len, max_pages;
	uint64_t category_inverted, category_mask, category_anyof_mask, return_mask;
};

struct scan_result {
	struct address_range range;
	uint64_t categories;
};

#define SCAN_IOCTL _IOWR('f', 16, struct scan_request)
#define SCAN_FILE (1 << 2)
#define SCAN_PRESENT (1 << 3)
#define SCAN_ZERO_PAGE (1 << 5)

/* The process's mmap and brk wait while we scan, so one call does only this many pages. */
#define PAGES_PER_SCAN 16384

/* Entry by entry, a sanitizer's terabytes of shadow would take minutes. */
#define SPARSE_FROM_BYTES (256 * GIB)
#define SPARSE_RATIO 256

enum page_state pagemap_state(int pagemap_fd, uint64_t address)
{
	uint64_t entry;

	if (pread(pagemap_fd, &entry, sizeof(entry), address / getpagesize() * sizeof(entry)) <= 0)
		return PAGE_ABSENT;
	if (entry & ENTRY_PRESENT)
		return PAGE_PRESENT;
	return entry & ENTRY_SWAPPED ? PAGE_SWAPPED : PAGE_ABSENT;
}

static void append_range(GArray *ranges, struct address_range range)
{
	struct address_range *last =
		ranges->len ? &g_array_index(ranges, struct address_range, ranges->len - 1) : NULL;

	if (last && last->end == range.start)
		last->end = range.end;
	else
		g_array_append_val(ranges, range);
}

static bool find_by_scan(int pagemap_fd, const struct mapping *mapping, GArray *ranges)
{
	struct scan_result results[256];
	struct scan_request request = {
		.size = sizeof(request),
		.start = mapping->start,
		.end = mapping->end,
		.vec = (uintptr_t)results,
		.vec_len = G_N_ELEMENTS(results),
		.max_pages = PAGES_PER_SCAN,
		.category_inverted = SCAN_FILE | SCAN_ZERO_PAGE,
		.category_mask = SCAN_PRESENT | SCAN_FILE | SCAN_ZERO_PAGE,
		.return_mask = SCAN_PRESENT,
	};

	while (request.start < request.end) {
		const int count = ioctl(pagemap_fd, SCAN_IOCTL, &request);

		if (count < 0)
			return request.start > mapping->start;
		for (int i = 0; i < count; i++)
			append_range(ranges, results[i].range);
		if (!count)
			break;
		request.start = MAX(request.walk_end, results[count - 1].range.end);
	}
	return true;
}

/*
 * Appends the anonymous pages that the process has to itself, and up to `others` bytes of the rest.
 * Returns the bytes that it appended.
 */
static uint64_t find_by_entries(int pagemap_fd, const struct area *area, uint64_t others,
				GArray *ranges)
{
	const uint64_t page_bytes = getpagesize();
	uint64_t entries[2048];
	uint64_t found = 0;

	for (uint64_t at = area->mapping.start;
	     at < area->mapping.end && found < area->usage.anonymous_bytes;) {
		const size_t wanted =
			MIN(G_N_ELEMENTS(entries), (area->mapping.end - at) / page_bytes);
		const ssize_t got = pread(pagemap_fd, entries, wanted * sizeof(*entries),
					  at / page_bytes * sizeof(*entries));

		if (got <= 0)
			break;
		for (size_t i = 0; i < got / sizeof(*entries); i++, at += page_bytes) {
			const bool is_exclusive = entries[i] & ENTRY_EXCLUSIVE;

			if ((entries[i] & (ENTRY_PRESENT | ENTRY_FILE)) != ENTRY_PRESENT ||
			    (!is_exclusive && !others))
				continue;
			others -= is_exclusive ? 0 : page_bytes;
			found += page_bytes;
			append_range(ranges, (struct address_range){ at, at + page_bytes });
		}
	}
	return found;
}

void pagemap_find_anonymous(int pagemap_fd, const struct area *area, GArray *ranges)
{
	const uint64_t size = area->mapping.end - area->mapping.start;
	const uint64_t anonymous = area->usage.anonymous_bytes;

	if (anonymous == size) {
		append_range(ranges,
			     (struct address_range){ area->mapping.start, area->mapping.end });
		return;
	}
	if (!anonymous || find_by_scan(pagemap_fd, &area->mapping, ranges) ||
	    (size >= SPARSE_FROM_BYTES && size / anonymous >= SPARSE_RATIO))
		return;

	/* An entry cannot tell the zero page, which is not in RSS, from one shared with a fork. */
	const uint64_t exclusive = find_by_entries(pagemap_fd, area, 0, ranges);

	if (exclusive < anonymous) {
		g_array_set_size(ranges, 0);
		find_by_entries(pagemap_fd, area, anonymous - exclusive, ranges);
	}
}
