/*
 * ledger THREADS ROUNDS [wait]
 *
 * Calls every entry point that its allocator has, keeps its own books, and prints them with the
 * names of heaptap's JSON report. Start-up allocates a little that is not in the books, and the
 * same whatever ROUNDS is: subtract a run with 0 rounds. With THREADS 0 the main thread works.
 * With "wait" it prints "ready" once its threads exist, and reads a byte both before the work and
 * after printing, so that a trace of only that stretch equals the books.
 */
#include <malloc.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_THREADS 64
#define SLOTS 32
#define BINS 496
#define MAX_SIZE_BITS 18
/* More than all of a thread's slots can hold, so the peak is when every thread has one. */
#define SUMMIT_BYTES ((size_t)4 * SLOTS << MAX_SIZE_BITS)
#define ALIGNMENT 64

/* These are used if the allocator has them. */
#define OPTIONAL __attribute__((weak))
OPTIONAL void *allocate_pages(size_t size) __asm__("pvalloc");
OPTIONAL __typeof__(reallocarray) reallocarray; /* NOLINT(*-redundant-declaration) */
OPTIONAL void *mallocx(size_t size, int flags);
OPTIONAL void *rallocx(void *block, size_t size, int flags);
OPTIONAL void dallocx(void *block, int flags);
OPTIONAL void sdallocx(void *block, size_t size, int flags);
OPTIONAL void *tc_newarray(size_t size);
OPTIONAL void tc_free_sized(void *block, size_t size);
OPTIONAL void *mi_heap_get_default(void);
OPTIONAL void *mi_heap_calloc(void *heap, size_t count, size_t size);
OPTIONAL void *mi_zalloc_aligned(size_t size, size_t alignment);
OPTIONAL void *mi_recalloc(void *block, size_t count, size_t size);
OPTIONAL void *new_plain(size_t size) __asm__("_Znwm");
OPTIONAL void *new_nothrow(size_t size, const void *tag) __asm__("_ZnamRKSt9nothrow_t");
OPTIONAL void *new_aligned(size_t size, size_t alignment) __asm__("_ZnwmSt11align_val_t");
OPTIONAL void delete_sized(void *block, size_t size) __asm__("_ZdlPvm");
OPTIONAL void delete_array(void *block) __asm__("_ZdaPv");
OPTIONAL void delete_aligned(void *block, size_t alignment) __asm__("_ZdlPvSt11align_val_t");

struct block {
	void *pointer;
	size_t size;
};

struct tally {
	uint64_t calls;
	uint64_t bytes;
	uint64_t bins[BINS];
};

static struct worker {
	pthread_t thread;
	uint64_t random;
	struct block slots[SLOTS];
	struct tally allocated;
	struct tally freed;
	uint64_t failed;
	uint64_t bytes_at_summit;
} workers[MAX_THREADS];

static int worker_count;
static long rounds;
static pthread_barrier_t among_workers, with_main;
static volatile size_t too_much = SIZE_MAX / 2;

static uint64_t bin_start(int bin)
{
	return bin < 16 ? (uint64_t)bin : (uint64_t)(8 + bin % 8) << (bin / 8 - 1);
}

static void book(struct tally *tally, size_t size)
{
	int bin = 0;

	while (bin_start(bin + 1) <= size)
		bin++;
	tally->calls++;
	tally->bytes += size;
	tally->bins[bin]++;
}

static struct block got(struct worker *self, void *pointer, size_t size)
{
	if (pointer)
		book(&self->allocated, size);
	else
		self->failed++;
	return (struct block){ pointer, size };
}

static void release(struct worker *self, struct block *block)
{
	if (block->pointer)
		book(&self->freed, block->size);
	free(block->pointer);
	block->pointer = NULL;
}

static void resized(struct worker *self, struct block *block, void *pointer, size_t size)
{
	if (!pointer && size) {
		self->failed++;
		return;
	}
	if (block->pointer)
		book(&self->freed, block->size);
	if (pointer)
		book(&self->allocated, size);
	*block = (struct block){ pointer, size };
}

static uint32_t draw(struct worker *self, uint32_t limit)
{
	self->random = self->random * 6364136223846793005U + 1442695040888963407U;
	return (self->random >> 33) % limit;
}

static size_t draw_size(struct worker *self)
{
	return 1 + draw(self, 2U << draw(self, MAX_SIZE_BITS));
}

static size_t whole_alignments(size_t size)
{
	return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static struct block allocate(struct worker *self, size_t size)
{
	void *pointer = NULL;

	switch (draw(self, 10)) {
	case 0:
		return got(self, calloc(size / 3, 3), size / 3 * 3);
	case 1:
		return got(self, posix_memalign(&pointer, ALIGNMENT, size) ? NULL : pointer, size);
	case 2:
		size = whole_alignments(size);
		return got(self, aligned_alloc(ALIGNMENT, size), size);
	case 3:
		return got(self, memalign(draw(self, 2) ? ALIGNMENT : sizeof(void *), size), size);
	case 4:
		return got(self, valloc(size), size);
	case 5: /* jemalloc lacks pvalloc, and could not free the block of libc's. */
		return got(self, allocate_pages && !mallocx ? allocate_pages(size) : malloc(size),
			   size);
	default:
		return got(self, malloc(size - 1), size - 1);
	}
}

static void reallocate(struct worker *self, struct block *block, size_t size)
{
	if (block->pointer && draw(self, 8) == 0)
		size = 0;
	if (size && reallocarray && draw(self, 4) == 0)
		resized(self, block, reallocarray(block->pointer, size / 2 + 1, 2),
			size / 2 * 2 + 2);
	else
		/* NOLINTNEXTLINE(*.UnixAPI): size 0 is one of the cases to count. */
		resized(self, block, realloc(block->pointer, size), size);
}

static void fail_in_every_way(struct worker *self, struct block *block)
{
	void *stale = self;

	got(self, malloc(too_much), too_much);
	got(self, calloc(too_much, too_much), too_much);
	got(self, posix_memalign(&stale, 3, 100) ? NULL : stale, 100);
	resized(self, block, realloc(block->pointer, too_much), too_much);
	if (reallocarray)
		resized(self, block, reallocarray(block->pointer, too_much + 1, 2), too_much);
}

/* Books a block that is freed at once. */
static void *passing(struct worker *self, void *pointer, size_t size)
{
	book(&self->allocated, size);
	book(&self->freed, size);
	return pointer;
}

static void use_extensions(struct worker *self, size_t size)
{
	if (mallocx) {
		void *first = passing(self, mallocx(size, 0), size);

		sdallocx(passing(self, rallocx(first, 2 * size, 0), 2 * size), 2 * size, 0);
		dallocx(passing(self, mallocx(size, 0), size), 0);
	}
	if (tc_newarray)
		tc_free_sized(passing(self, tc_newarray(size), size), size);
	if (mi_heap_get_default) {
		void *first = passing(self, mi_heap_calloc(mi_heap_get_default(), size, 1), size);

		free(passing(self, mi_recalloc(first, 2, size), 2 * size));
		free(passing(self, mi_zalloc_aligned(size, ALIGNMENT), size));
	}
	if (new_plain) {
		size = whole_alignments(size);
		delete_sized(passing(self, new_plain(size), size), size);
		delete_array(passing(self, new_nothrow(size, ""), size));
		delete_aligned(passing(self, new_aligned(size, ALIGNMENT), size), ALIGNMENT);
	}
}

static void churn(struct worker *self)
{
	for (long round = 0; round < rounds; round++) {
		struct block *block = &self->slots[draw(self, SLOTS)];
		const size_t size = draw_size(self);

		if (round % 500 == 100) {
			fail_in_every_way(self, block);
		} else if (round % 16 == 0) {
			use_extensions(self, size);
		} else if (round % 4 == 0) {
			reallocate(self, block, size);
		} else {
			release(self, block);
			*block = allocate(self, size);
		}
	}
}

static void work(struct worker *self)
{
	struct worker *neighbour = &workers[(self - workers + 1) % worker_count];

	if (!rounds)
		return;
	self->random = self - workers;
	churn(self);
	pthread_barrier_wait(&among_workers);

	struct block summit = got(self, malloc(SUMMIT_BYTES), SUMMIT_BYTES);

	self->bytes_at_summit = self->allocated.bytes - self->freed.bytes;
	pthread_barrier_wait(&among_workers);
	release(self, &summit);
	for (int i = 0; i < SLOTS; i += 2)
		release(self, &neighbour->slots[i]);
}

static void *run_thread(void *worker)
{
	pthread_barrier_wait(&with_main);
	work(worker);
	pthread_barrier_wait(&with_main);
	pthread_barrier_wait(&with_main);
	return NULL;
}

/* printf would allocate a buffer. */
__attribute__((format(printf, 1, 2))) static void print(const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	if (write(STDOUT_FILENO, text, vsnprintf(text, sizeof(text), format, arguments)) < 0)
		_exit(1);
	va_end(arguments);
}

static void add(struct tally *sum, const struct tally *part)
{
	sum->calls += part->calls;
	sum->bytes += part->bytes;
	for (int bin = 0; bin < BINS; bin++)
		sum->bins[bin] += part->bins[bin];
}

static void print_bins(const struct tally *tally)
{
	const char *separator = "";

	for (int bin = 0; bin < BINS; bin++) {
		if (tally->bins[bin]) {
			print("%s{\"from\":%lu,\"count\":%lu}", separator, bin_start(bin),
			      tally->bins[bin]);
			separator = ",";
		}
	}
}

static void print_books(void)
{
	static struct worker all;

	for (int i = 0; i < worker_count; i++) {
		add(&all.allocated, &workers[i].allocated);
		add(&all.freed, &workers[i].freed);
		all.failed += workers[i].failed;
		all.bytes_at_summit += workers[i].bytes_at_summit;
	}
	print("{\"totals\":{\"allocations\":%lu,\"allocated_bytes\":%lu,\"frees\":%lu,"
	      "\"freed_bytes\":%lu,\"failed\":%lu,\"unmatched_frees\":0,\"live_blocks\":%lu,"
	      "\"live_bytes\":%lu,\"peak_bytes\":%lu},\"histograms\":{\"allocation\":[",
	      all.allocated.calls, all.allocated.bytes, all.freed.calls, all.freed.bytes,
	      all.failed, all.allocated.calls - all.freed.calls,
	      all.allocated.bytes - all.freed.bytes, all.bytes_at_summit);
	print_bins(&all.allocated);
	print("],\"free\":[");
	print_bins(&all.freed);
	print("]}}\n");
}

static void await_byte(void)
{
	char byte;

	if (read(STDIN_FILENO, &byte, 1) < 0)
		_exit(1);
}

int main(int argc, char **argv)
{
	const int threads = argc > 2 ? atoi(argv[1]) : -1;
	const bool waits = argc > 3;

	if (threads < 0 || threads > MAX_THREADS)
		return 2;
	rounds = atol(argv[2]);
	worker_count = threads ?: 1;
	pthread_barrier_init(&among_workers, NULL, worker_count);
	pthread_barrier_init(&with_main, NULL, threads + 1);
	for (int i = 0; i < threads; i++)
		if (pthread_create(&workers[i].thread, NULL, run_thread, &workers[i]))
			return 1;
	if (waits) {
		print("ready\n");
		await_byte();
	}
	pthread_barrier_wait(&with_main);
	if (!threads)
		work(workers);
	pthread_barrier_wait(&with_main);
	print_books();
	if (waits) {
		await_byte();
		_exit(0);
	}
	pthread_barrier_wait(&with_main);
	for (int i = 0; i < threads; i++)
		pthread_join(workers[i].thread, NULL);
	return 0;
}
