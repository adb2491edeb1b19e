/*
 * A hash table for the paths that every event takes, where GHashTable's indirect calls and
 * separate arrays cost more than the rest of the work. Entries are stored in place and begin with
 * a uint64_t key, which is never 0. Adding or removing an entry moves others. All zeros is an empty
 * table. The macros take the type of an entry, so that its size is a constant.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct flat_table {
	char *entries;
	size_t capacity; /* 0, or a power of two */
	size_t count;
	size_t max_count; /* for this capacity */
	unsigned shift;	  /* from a hash to an index */
};

/* The entry, or NULL. */
#define FLAT_FIND(table, type, key) ((type *)flat_find(table, sizeof(type), key))
/* The entry; a new one is all zeros but for its key. */
#define FLAT_ENSURE(table, type, key) ((type *)flat_ensure(table, sizeof(type), key))
#define FLAT_REMOVE(table, entry) flat_remove(table, sizeof(*(entry)), entry)
/* Visits every entry. The table must not change meanwhile. */
#define FLAT_EACH(table, type, entry)                                             \
	for (typeof(type) *(entry) = flat_next(table, sizeof(type), NULL); entry; \
	     (entry) = flat_next(table, sizeof(type), entry))

void flat_clear(struct flat_table *table);
void flat_grow(struct flat_table *table, size_t entry_size);
void *flat_next(const struct flat_table *table, size_t entry_size, const void *entry);

#define FLAT_INLINE static inline __attribute__((always_inline))

/* The top bits of the result are the best mixed. */
FLAT_INLINE uint64_t flat_hash(uint64_t key)
{
	const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);

	key *= golden_ratio;
	return (key ^ key >> 32) * golden_ratio;
}

FLAT_INLINE size_t flat_home(const struct flat_table *table, uint64_t key)
{
	return flat_hash(key) >> table->shift;
}

FLAT_INLINE uint64_t *flat_at(const struct flat_table *table, size_t entry_size, size_t index)
{
	return (uint64_t *)(table->entries + index * entry_size);
}

/* Where the key is, or would go. */
FLAT_INLINE uint64_t *flat_probe(const struct flat_table *table, size_t entry_size, uint64_t key)
{
	for (size_t i = flat_home(table, key);; i = (i + 1) & (table->capacity - 1)) {
		uint64_t *entry = flat_at(table, entry_size, i);

		if (*entry == key || !*entry)
			return entry;
	}
}

FLAT_INLINE void flat_prefetch(const struct flat_table *table, size_t entry_size, uint64_t key)
{
	if (table->capacity)
		__builtin_prefetch(flat_at(table, entry_size, flat_home(table, key)));
}

FLAT_INLINE void *flat_find(const struct flat_table *table, size_t entry_size, uint64_t key)
{
	uint64_t *entry = table->count ? flat_probe(table, entry_size, key) : NULL;

	return entry && *entry ? entry : NULL;
}

FLAT_INLINE void *flat_ensure(struct flat_table *table, size_t entry_size, uint64_t key)
{
	if (__builtin_expect(table->count == table->max_count, 0))
		flat_grow(table, entry_size);

	uint64_t *entry = flat_probe(table, entry_size, key);

	if (!*entry) {
		*entry = key;
		table->count++;
	}
	return entry;
}

/* Closes the gap with the entries that probed past the gap, so that no tombstones build up. */
FLAT_INLINE void flat_remove(struct flat_table *table, size_t entry_size, void *entry)
{
	const size_t mask = table->capacity - 1;
	size_t gap = (size_t)((char *)entry - table->entries) / entry_size;

	for (size_t i = (gap + 1) & mask; *flat_at(table, entry_size, i); i = (i + 1) & mask) {
		const uint64_t *next = flat_at(table, entry_size, i);

		if (((i - flat_home(table, *next)) & mask) >= ((i - gap) & mask)) {
			memcpy(flat_at(table, entry_size, gap), next, entry_size);
			gap = i;
		}
	}
	memset(flat_at(table, entry_size, gap), 0, entry_size);
	table->count--;
}
