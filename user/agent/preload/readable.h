/*
 * Tells whether a pointer that may be corrupt or stale can be followed, mostly without a system
 * call. Only a process that runs Python needs this.
 *
 * The library keeps a bit for each page that came from the hook of mmap(), and sees those pages
 * go. Of all other pages it knows the thread's stack and the heap below the break, and asks the
 * kernel about the rest each time. A call that takes pages away first waits for other threads'
 * reads to end.
 */
#pragma once

#include "agent/preload/writer.h"

#define READABLE_PAGE_BITS 12
#define READABLE_LEAF_BITS 32
#define READABLE_ADDRESS_BITS 48

struct readable_pages {
	_Atomic uint64_t *_Atomic leaves[1 << (READABLE_ADDRESS_BITS - READABLE_LEAF_BITS)];
	_Atomic uint64_t heap_start;
};

extern HIDDEN struct readable_pages *_Atomic readable_pages; /* NULL until it has been started */
extern void *__curbrk;

/* False if there is no memory for it. */
bool readable_start(void);
/* For pages that stay readable until they are passed to unmapping_begin(). */
void readable_add(uint64_t address, uint64_t size);

/* These two enclose a call that may make pages unreadable, once readable_pages is set. */
void unmapping_begin(uint64_t address, uint64_t size);
void unmapping_end(void);

#define UNMAPPING(is_wanted, address, size, call)                   \
	({                                                          \
		const bool waits = readable_pages && (is_wanted);   \
                                                                    \
		if (waits)                                          \
			unmapping_begin((uint64_t)(address), size); \
		const __auto_type outcome = (call);                 \
		if (waits)                                          \
			unmapping_end();                            \
		outcome;                                            \
	})

/* These two enclose the tests below, and the reads. */
HOT_INLINE void reading_begin(struct ring_writer *writer)
{
	writer->reading = ++writer->readings | 1U << 31;
}

HOT_INLINE void reading_end(struct ring_writer *writer)
{
	STORE(writer->reading, 0, release);
}

/* The answer holds until the next call. */
bool can_read_slowly(struct ring_writer *writer, uint64_t address, uint64_t size);

HOT_INLINE bool is_known_page(const struct readable_pages *pages, uint64_t address)
{
	const uint32_t page = (uint32_t)address >> READABLE_PAGE_BITS;
	const _Atomic uint64_t *leaf = address >> READABLE_ADDRESS_BITS
					       ? NULL
					       : pages->leaves[address >> READABLE_LEAF_BITS];

	return leaf && leaf[page / 64] >> page % 64 & 1;
}

/* The answer holds for the whole page, until reading_end() or can_read_slowly(). */
HOT_INLINE bool can_read_quickly(const struct ring_writer *writer, uint64_t address)
{
	const struct readable_pages *pages = LOAD(readable_pages, relaxed);

	return is_known_page(pages, address) ||
	       (address >= LOAD(pages->heap_start, relaxed) &&
		address < (uint64_t) * (void *volatile *)&__curbrk) ||
	       (address >= writer->walker.low && address < writer->walker.top);
}
