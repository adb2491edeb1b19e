/* One image's totals, kept by the counting rules from its calls in their order. */
#pragma once

#include "heap/recording.h"

/* Counts of calls here and below are in fixed point if they are estimates. */
struct thread_books {
	uint32_t tid; /* 0 until a thread has begun */
	char name[THREAD_NAME_BYTES];
	struct thread_counts counts;
	uint32_t open_regions;
	uint64_t releasing; /* the block that its realloc has been given, or 0 */
};

struct books {
	struct image *image;
	uint64_t *losses;
	uint64_t sample_bytes;
	uint64_t time_ns; /* of the call in hand */
	struct totals totals;
	uint64_t held_blocks; /* by the site table */
	uint64_t most_held_blocks;
	GPtrArray *releasers; /* struct thread_books * */
	__u64 allocation_sizes[SIZE_BINS];
	__u64 free_sizes[SIZE_BINS];
};

void books_init(struct books *books, struct recording *recording, struct image *image);
void books_clear(struct books *books);
/* While memory is short, the site table gets no more blocks than it has held before. */
void books_limit(struct books *books, bool is_short);

void books_allocated(struct books *books, struct thread_books *thread, uint64_t address,
		     uint64_t size, enum allocation_function function, struct stack_ref stack);
void books_freed(struct books *books, struct thread_books *thread, uint64_t address);
/* The same, but a block that we never saw counts nowhere. */
void books_tidied(struct books *books, struct thread_books *thread, uint64_t address);
void books_failed(struct books *books, uint64_t size);
/* See RECORD_RELEASING. An address of 0 says that the block was kept. */
void books_releasing(struct books *books, struct thread_books *thread, uint64_t address);
void books_released(struct books *books, struct thread_books *thread);

void books_region_began(struct books *books, struct thread_books *thread, const char *name);
void books_region_ended(struct books *books, struct thread_books *thread);

/* Moves the thread's totals into the process, and leaves its books empty. */
void books_thread_ended(struct books *books, struct thread_books *thread);
/* False for a thread that has neither allocated nor freed. */
bool books_thread_totals(const struct books *books, const struct thread_books *thread,
			 struct thread_totals *totals);
/* Sets the process's totals and histograms. */
void books_export(const struct books *books);
