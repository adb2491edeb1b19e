#include "agent/preload/readable.h"

#include <unistd.h>

#include "agent/preload/symbols.h"

#define PAGE_BYTES (UINT64_C(1) << READABLE_PAGE_BITS)
#define LEAF_SPAN (UINT64_C(1) << READABLE_LEAF_BITS)
#define LEAF_BYTES (LEAF_SPAN / PAGE_BYTES / 8)
#define ADDRESS_END (UINT64_C(1) << READABLE_ADDRESS_BITS)
/* A larger mapping is mostly a reservation, whose bits would take memory for nothing. */
#define MAX_ADDED_BYTES (UINT64_C(1) << 30)
/* A wait ends after a second or two, since a signal's handler may hold the other thread for good.
 */
#define NAP_NS 50000
#define MAX_NAPS 20000

struct readable_pages *_Atomic readable_pages;

bool readable_start(void)
{
	if (readable_pages)
		return true;

	struct readable_pages *pages = map_private(sizeof(*pages));

	if (!pages)
		return false;
	pages->heap_start = SYSCALL(brk, 0);
	if (!atomic_compare_exchange_strong(&readable_pages, &(struct readable_pages *){ NULL },
					    pages))
		SYSCALL(munmap, pages, sizeof(*pages));
	return true;
}

static _Atomic uint64_t *make_leaf(uint64_t address)
{
	_Atomic uint64_t *_Atomic *place = &readable_pages->leaves[address / LEAF_SPAN];
	_Atomic uint64_t *leaf = *place ? NULL : map_private(LEAF_BYTES);

	if (leaf && !atomic_compare_exchange_strong(place, &(_Atomic uint64_t *){ NULL }, leaf))
		SYSCALL(munmap, leaf, LEAF_BYTES);
	return *place;
}

static void set_pages(uint64_t address, uint64_t size, bool are_readable)
{
	const uint64_t end = size < ADDRESS_END - address ? address + size : ADDRESS_END;

	while (address < end) {
		_Atomic uint64_t *leaf = are_readable ? make_leaf(address)
						      : readable_pages->leaves[address / LEAF_SPAN];
		const uint64_t span = leaf ? 64 * PAGE_BYTES : LEAF_SPAN;
		const uint64_t next = address / span * span + span;

		if (leaf) {
			const uint64_t last = (next < end ? next : end) - 1;
			const uint64_t mask = UINT64_MAX << address / PAGE_BYTES % 64 &
					      UINT64_MAX >> (63 - last / PAGE_BYTES % 64);
			_Atomic uint64_t *word = &leaf[address % LEAF_SPAN / span];

			if (are_readable)
				*word |= mask;
			else if (*word & mask)
				*word &= ~mask;
		}
		address = next;
	}
}

void readable_add(uint64_t address, uint64_t size)
{
	if (address < ADDRESS_END && size <= MAX_ADDED_BYTES)
		set_pages(address, size, true);
}

static void nap(void)
{
	SYSCALL(nanosleep, &(struct timespec){ .tv_nsec = NAP_NS });
}

static void await_reading(struct ring_writer *writer)
{
	uint32_t reading = writer->reading;

	for (unsigned naps = 0; reading && writer->reading == reading; naps++) {
		if (naps == MAX_NAPS)
			atomic_compare_exchange_strong(&writer->reading, &reading, 0);
		nap();
	}
}

void unmapping_begin(uint64_t address, uint64_t size)
{
	/* The kernel's pages may be larger than those of the table. */
	const uint64_t page = NEXT(getpagesize)();

	thread.unmappings++;
	image.unmappings++;
	size = size < ADDRESS_END ? (size + page - 1) / page * page : ADDRESS_END;
	if (address < ADDRESS_END)
		set_pages(address, size, false);
	if (address < (uint64_t)__curbrk && address + size > readable_pages->heap_start)
		readable_pages->heap_start = UINT64_MAX;
	for (uint32_t i = 0; image.channel && i < image.channel->ring_count && i < MAX_RINGS; i++)
		if (image.writers[i] && image.writers[i] != thread.writer)
			await_reading(image.writers[i]);
}

void unmapping_end(void)
{
	image.unmappings--;
	thread.unmappings--;
}

/* The kernel's answer would not hold while another thread is about to take pages away. */
static bool await_unmappings(struct ring_writer *writer)
{
	for (unsigned naps = 0; image.unmappings > thread.unmappings; naps++) {
		if (naps == MAX_NAPS)
			return false;
		reading_end(writer);
		nap();
		reading_begin(writer);
	}
	return true;
}

bool can_read_slowly(struct ring_writer *writer, uint64_t address, uint64_t size)
{
	if (address < PAGE_BYTES || address >= ADDRESS_END || !await_unmappings(writer))
		return false;
	for (uint64_t page = address / PAGE_BYTES * PAGE_BYTES; page < address + size;
	     page += PAGE_BYTES)
		if (!is_known_page(readable_pages, page) && !is_readable(page))
			return false;
	return true;
}
