/* What each of a process's resident anonymous pages is used for. */
#pragma once

#include "memory/range.h"
#include "memory/smaps.h"

enum page_use {
	USE_UNKNOWN,
	USE_STACK,
	USE_HEAP,	/* part of the page is in use, so its free bytes are pinned */
	USE_HEAP_SPARE, /* the whole page is free */
	USE_HEAP_TOP,	/* the whole page is free, but malloc_trim() keeps it */
};

struct resident_page {
	uint8_t use; /* enum page_use */
	bool is_in_mmapped_chunk;
	bool has_several_sites;
	uint32_t free_bytes;
	uint32_t block_bytes; /* in the trace's live blocks */
	uint32_t site;	      /* of the first such block */
};

/* Neighbouring resident pages of one mapping. */
struct page_run {
	struct address_range range;
	size_t first_page;
};

struct page_table {
	uint64_t page_bytes;
	struct page_run *runs;
	size_t run_count;
	struct resident_page *pages;
	size_t page_count;
};

/* Fills an empty array with the area's anonymous resident pages, in order. Returns their bytes. */
typedef uint64_t page_finder(const struct area *area, GArray *ranges, const void *context);

/* Corrects the counts of smaps by the pages that have come or gone since. */
void page_table_read(struct page_table *table, uint64_t page_bytes, struct smaps *smaps,
		     page_finder *find, const void *context);
void page_table_clear(struct page_table *table);

/* The run that holds the address, or else the next; NULL if there is none. */
const struct page_run *page_table_run_from(const struct page_table *table, uint64_t address);
/* NULL if the address is on no such page. */
struct resident_page *page_table_find(const struct page_table *table, uint64_t address);

uint64_t page_table_bytes(const struct page_table *table, enum page_use use);

/* Gives a use to those pages of the range that have none. */
void page_table_claim(struct page_table *table, struct address_range range, enum page_use use);

struct page_walk {
	struct resident_page *page; /* NULL at the end */
	uint64_t address;
	uint64_t end;
	const struct page_run *run;
	const struct page_table *table;
};

struct page_walk page_walk_start(const struct page_table *table, struct address_range range);
void page_walk_advance(struct page_walk *walk);

/* Visits the pages that overlap a range. */
#define FOR_EACH_PAGE(walk, table, range)                                        \
	for (struct page_walk walk = page_walk_start(table, range); (walk).page; \
	     page_walk_advance(&(walk)))
