/* The static data of gperftools' tcmalloc, and the records that it leads to. */
#pragma once

#include "memory/allocators/word_scan.h"
#include "memory/word_cache.h"

#define MAX_CLASSES 128
#define TRANSFER_SLOTS 64
/* The root of the page map is a static array, and smallest for the largest pages. */
#define MIN_PAGE_MAP_BYTES (256 * KIB)

/* Neighbouring pages: free, or one large block, or equal small blocks. */
struct span {
	uint64_t first_page;
	uint64_t page_count;
	uint64_t next;
	uint64_t previous;
	uint64_t free_list;
	uint16_t used_count;
	uint8_t size_class; /* 0 for a large block */
	uint8_t flags;
};

#define SPAN_FREE_FLAGS 3
#define SPAN_SAMPLED_FLAG 4

/* One class's spans, and the batches of free blocks that are on their way between threads. */
struct central_list {
	uint64_t lock;
	uint64_t size_class;
	struct span full;
	struct span with_room;
	uint64_t span_count;
	uint64_t free_count;
	struct word_pair batches[TRANSFER_SLOTS]; /* the first block and the last */
	uint32_t batch_count;
	uint32_t rest[15];
};

/* A thread's cache starts with one for each class. */
struct thread_list {
	uint64_t first;
	uint32_t length;
	uint32_t tuning[3];
	uint32_t block_bytes;
};

struct size_classes {
	uint32_t earlier_field;
	uint32_t batch_lengths[MAX_CLASSES];
	uint32_t block_bytes[MAX_CLASSES];
	uint64_t page_counts[MAX_CLASSES];
};

struct tcmalloc_state {
	struct size_classes classes;
	unsigned class_count;
	unsigned page_shift;
	unsigned leaf_bits;
	uint64_t central_lists;
	struct address_range page_map; /* the root */
};

bool tcmalloc_find_state(struct word_cache *words, struct address_range statics,
			 struct tcmalloc_state *state);
/* A new array of uint64_t. `heap` is where the spans are. */
GArray *tcmalloc_find_thread_caches(struct word_cache *words, struct address_range statics,
				    const struct tcmalloc_state *state, const GArray *heap);

static inline struct span tcmalloc_read_span(struct word_cache *words, uint64_t address)
{
	struct span span;

	word_cache_copy(words, address, &span, sizeof(span) / sizeof(uint64_t));
	return span;
}
