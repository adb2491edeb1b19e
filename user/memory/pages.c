#include "memory/pages.h"

#include "base/each.h"

void page_table_read(struct page_table *table, uint64_t page_bytes, struct smaps *smaps,
		     page_finder *find, const void *context)
{
	GArray *runs = g_array_new(false, false, sizeof(struct page_run));
	g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(struct address_range));

	*table = (struct page_table){ .page_bytes = page_bytes };
	for (size_t i = 0; i < smaps->count; i++) {
		struct area *area = &smaps->areas[i];

		/* What a loader has relocated and sealed is neither heap nor stack. */
		if (area->mapping.inode && !area->mapping.writable)
			continue;
		g_array_set_size(ranges, 0);

		const int64_t change = find(area, ranges, context) - area->usage.anonymous_bytes;

		area->usage.anonymous_bytes += change;
		area->usage.rss_bytes += change;
		smaps->total.anonymous_bytes += change;
		smaps->total.rss_bytes += change;
		FOR_EACH(const struct address_range, range, ranges) {
			const struct page_run run = { *range, table->page_count };

			g_array_append_val(runs, run);
			table->page_count += (run.range.end - run.range.start) / table->page_bytes;
		}
	}
	table->run_count = runs->len;
	table->runs = (struct page_run *)g_array_free(runs, false);
	table->pages = g_new0(struct resident_page, table->page_count);
}

void page_table_clear(struct page_table *table)
{
	g_free(table->runs);
	g_free(table->pages);
}

const struct page_run *page_table_run_from(const struct page_table *table, uint64_t address)
{
	size_t low = 0, high = table->run_count;

	while (low < high) {
		const size_t middle = (low + high) / 2;

		if (table->runs[middle].range.end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low < table->run_count ? &table->runs[low] : NULL;
}

struct page_walk page_walk_start(const struct page_table *table, struct address_range range)
{
	const struct page_run *run = page_table_run_from(table, range.start);
	struct page_walk walk = { .end = range.end, .run = run, .table = table };

	if (run && run->range.start < range.end && range.start < range.end) {
		walk.address = MAX(round_down(range.start, table->page_bytes), run->range.start);
		walk.page = &table->pages[run->first_page +
					  (walk.address - run->range.start) / table->page_bytes];
	}
	return walk;
}

void page_walk_advance(struct page_walk *walk)
{
	const struct page_table *table = walk->table;

	walk->page++;
	walk->address += table->page_bytes;
	if (walk->address == walk->run->range.end)
		walk->address = ++walk->run < table->runs + table->run_count
					? walk->run->range.start
					: UINT64_MAX;
	if (walk->address >= walk->end)
		walk->page = NULL;
}

struct resident_page *page_table_find(const struct page_table *table, uint64_t address)
{
	return page_walk_start(table, (struct address_range){ address, address + 1 }).page;
}

void page_table_claim(struct page_table *table, struct address_range range, enum page_use use)
{
	FOR_EACH_PAGE(walk, table, range)
		if (walk.page->use == USE_UNKNOWN)
			walk.page->use = use;
}

uint64_t page_table_bytes(const struct page_table *table, enum page_use use)
{
	uint64_t count = 0;

	for (size_t i = 0; i < table->page_count; i++)
		count += table->pages[i].use == use;
	return count * table->page_bytes;
}
