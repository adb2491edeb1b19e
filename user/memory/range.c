#include <errno.h>
#include <unistd.h>

#include "memory/range.h"

#include "profile/figures.h"

GArray *ranges_new(void)
{
	return g_array_new(false, false, sizeof(struct address_range));
}

void ranges_add(GArray *ranges, uint64_t start, uint64_t size)
{
	const struct address_range range = { start, start + MIN(size, UINT64_MAX - start) };
	struct address_range *last =
		ranges->len ? &g_array_index(ranges, struct address_range, ranges->len - 1) : NULL;

	if (last && last->end == start)
		last->end = range.end;
	else if (size)
		g_array_append_val(ranges, range);
}

void ranges_add_file_data(GArray *ranges, int fd, uint64_t position, struct address_range range,
			  uint64_t page_bytes)
{
	const uint64_t size = range.end - range.start;

	for (uint64_t at = 0, end; at < size; at = end) {
		const off_t data = lseek(fd, position + at, SEEK_DATA);

		if (data < 0 && errno == ENXIO)
			return;

		const off_t hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);

		/* Where the file system cannot tell, everything is data. */
		at = hole <= data ? at : MIN(size, round_down(data - position, page_bytes));
		end = hole <= data ? size : MIN(size, round_up(hole - position, page_bytes));
		ranges_add(ranges, range.start + at, end - at);
	}
}

DEFINE_SMALLEST_FIRST(lowest_first, struct address_range, start)

void ranges_merge(GArray *ranges)
{
	struct address_range *all = (struct address_range *)ranges->data;
	guint kept = 0;

	g_array_sort(ranges, lowest_first);
	for (guint i = 0; i < ranges->len; i++) {
		if (kept && all[i].start <= all[kept - 1].end)
			all[kept - 1].end = MAX(all[kept - 1].end, all[i].end);
		else
			all[kept++] = all[i];
	}
	g_array_set_size(ranges, kept);
}

const struct address_range *ranges_from(const GArray *ranges, uint64_t address)
{
	const struct address_range *all = (const struct address_range *)ranges->data;
	guint low = 0, high = ranges->len;

	while (low < high) {
		const guint middle = (low + high) / 2;

		if (all[middle].end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low < ranges->len ? &all[low] : NULL;
}

bool ranges_contain(const GArray *ranges, uint64_t address)
{
	const struct address_range *range = ranges_from(ranges, address);

	return range && range->start <= address;
}
