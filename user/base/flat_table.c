#include "base/flat_table.h"

#include <glib.h>

#include "base/huge_pages.h"

#define MIN_CAPACITY 32
#define SMALL_TABLE_BYTES (512 * KIB)

void flat_clear(struct flat_table *table)
{
	g_aligned_free(table->entries);
	*table = (struct flat_table){ 0 };
}

/* Both tables are in the order of the hashes, so the old table is freed as the new one fills. */
void flat_grow(struct flat_table *table, size_t entry_size)
{
	const size_t capacity = MAX(2 * table->capacity, MIN_CAPACITY);
	/* While a table fits in the cache, collisions are all that a lookup costs. */
	const bool is_small = capacity * entry_size <= SMALL_TABLE_BYTES;
	const struct flat_table resized = {
		.entries = huge_pages_new(capacity * entry_size),
		.capacity = capacity,
		.count = table->count,
		.max_count = capacity / 8 * (is_small ? 2 : 5),
		.shift = 64 - __builtin_ctzll(capacity),
	};
	size_t dropped = 0;

	for (size_t i = 0; i < table->capacity; i++) {
		const uint64_t *entry = flat_at(table, entry_size, i);

		if (*entry)
			memcpy(flat_probe(&resized, entry_size, *entry), entry, entry_size);
		if (i * entry_size >= dropped + HUGE_PAGE_BYTES) {
			drop_pages(table->entries + dropped, HUGE_PAGE_BYTES);
			dropped += HUGE_PAGE_BYTES;
		}
	}
	flat_clear(table);
	*table = resized;
}

void *flat_next(const struct flat_table *table, size_t entry_size, const void *entry)
{
	size_t i = entry ? (size_t)((const char *)entry - table->entries) / entry_size + 1 : 0;

	while (i < table->capacity && !*flat_at(table, entry_size, i))
		i++;
	return i < table->capacity ? flat_at(table, entry_size, i) : NULL;
}
