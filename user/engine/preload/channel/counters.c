#include "engine/preload/channel/counters.h"

#define FRACTION_BITS 10
#define FEW_BLOCKS 1024

/* What one call stands for. */
struct weight {
	uint64_t calls;
	uint64_t bytes;
};

void books_init(struct books *books, struct recording *recording, struct image *image)
{
	*books = (struct books){ .image = image,
				 .losses = recording->profile->losses,
				 .sample_bytes = recording->profile->sample_bytes,
				 .time_ns = image->process->start_ns,
				 .most_held_blocks = UINT64_MAX,
				 .releasers = g_ptr_array_new() };
	if (books->sample_bytes)
		region_table_expect_estimates(image->regions);
}

void books_clear(struct books *books)
{
	g_ptr_array_unref(books->releasers);
}

void books_limit(struct books *books, bool is_short)
{
	if (!is_short)
		books->most_held_blocks = UINT64_MAX;
	else if (books->most_held_blocks == UINT64_MAX)
		books->most_held_blocks = MAX(books->held_blocks, FEW_BLOCKS);
}

static inline struct weight weigh(const struct books *books, uint64_t size)
{
	if (G_LIKELY(!books->sample_bytes))
		return (struct weight){ 1, size };

	const double weight = sample_weight(size, books->sample_bytes);

	return (struct weight){ MIN(weight * (1 << FRACTION_BITS), 0x1p62),
				MIN(weight * (double)size, 0x1p62) };
}

static uint64_t whole(const struct books *books, uint64_t calls)
{
	return books->sample_bytes ? (calls + (1 << FRACTION_BITS) / 2) >> FRACTION_BITS : calls;
}

static inline void shrink(struct books *books, struct weight weight)
{
	books->held_blocks--;
	books->totals.live_blocks -= weight.calls;
	books->totals.live_bytes -= weight.bytes;
}

void books_freed(struct books *books, struct thread_books *thread, uint64_t address)
{
	const struct block_event event = { .time_ns = books->time_ns,
					   .address = address,
					   .size = UNMEASURED,
					   .tid = thread->tid };
	const uint64_t size = site_table_freed(books->image->sites, &event);

	if (G_UNLIKELY(size == UNMEASURED)) {
		books->totals.unmatched_frees++;
		return;
	}

	const struct weight weight = weigh(books, size);

	shrink(books, weight);
	books->totals.frees += weight.calls;
	books->totals.freed_bytes += weight.bytes;
	books->free_sizes[size_bin(size)] += weight.calls;
	thread->counts.frees += weight.calls;
	thread->counts.freed_bytes += weight.bytes;
}

void books_tidied(struct books *books, struct thread_books *thread, uint64_t address)
{
	const uint64_t unmatched_frees = books->totals.unmatched_frees;

	books_freed(books, thread, address);
	books->totals.unmatched_frees = unmatched_frees;
}

static void stop_releasing(struct books *books, struct thread_books *thread)
{
	if (thread->releasing)
		g_ptr_array_remove_fast(books->releasers, thread);
	thread->releasing = 0;
}

void books_releasing(struct books *books, struct thread_books *thread, uint64_t address)
{
	stop_releasing(books, thread);
	thread->releasing = address;
	if (address)
		g_ptr_array_add(books->releasers, thread);
}

void books_released(struct books *books, struct thread_books *thread)
{
	if (thread->releasing)
		books_freed(books, thread, thread->releasing);
	stop_releasing(books, thread);
}

/* The thread's own realloc is over, and so is the free within any that held this address. */
static void settle_reallocs(struct books *books, struct thread_books *thread, uint64_t address)
{
	books_released(books, thread);
	for (guint i = books->releasers->len; i--;) {
		struct thread_books *other = books->releasers->pdata[i];

		if (other->releasing == address)
			books_released(books, other);
	}
}

static inline void hold(struct books *books, const struct block_event *event,
			struct stack_ref stack)
{
	if (G_UNLIKELY(books->held_blocks >= books->most_held_blocks)) {
		books->losses[LOSS_TABLE_FULL]++;
		return;
	}

	const uint64_t displaced = site_table_allocated(books->image->sites, event, stack);

	books->held_blocks++;
	if (G_UNLIKELY(displaced != UNMEASURED)) {
		books->losses[LOSS_FREE_UNSEEN]++;
		shrink(books, weigh(books, displaced));
	}
}

void books_allocated(struct books *books, struct thread_books *thread, uint64_t address,
		     uint64_t size, enum allocation_function function, struct stack_ref stack)
{
	const struct block_event event = { .time_ns = books->time_ns,
					   .address = address,
					   .size = size,
					   .function = function,
					   .tid = thread->tid };
	const struct weight weight = weigh(books, size);
	struct totals *totals = &books->totals;
	struct thread_counts *counts = &thread->counts;

	if (books->releasers->len)
		settle_reallocs(books, thread, address);
	hold(books, &event, stack);
	totals->allocations += weight.calls;
	totals->allocated_bytes += weight.bytes;
	totals->live_blocks += weight.calls;
	totals->live_bytes += weight.bytes;
	totals->peak_bytes = MAX(totals->peak_bytes, totals->live_bytes);
	books->allocation_sizes[size_bin(size)] += weight.calls;
	counts->allocations += weight.calls;
	counts->allocated_bytes += weight.bytes;
	if (G_UNLIKELY(thread->open_regions) && !books->sample_bytes) {
		counts->high_water_bytes =
			MAX(counts->high_water_bytes,
			    (int64_t)(counts->allocated_bytes - counts->freed_bytes));
		region_table_allocated(books->image->regions, thread->tid, size);
		region_table_attribute(books->image->regions, thread->tid, size, stack.id);
	}
}

void books_failed(struct books *books, uint64_t size)
{
	books->totals.failed += weigh(books, size).calls;
}

/* The counts at a mark, which starts a new stretch for the high water. */
static struct thread_counts mark(const struct books *books, struct thread_books *thread)
{
	struct thread_counts counts = thread->counts;

	counts.allocations = whole(books, counts.allocations);
	counts.frees = whole(books, counts.frees);
	thread->counts.high_water_bytes = counts.allocated_bytes - counts.freed_bytes;
	return counts;
}

void books_region_began(struct books *books, struct thread_books *thread, const char *name)
{
	const struct thread_counts counts = mark(books, thread);

	region_table_begin(books->image->regions, thread->tid, ++thread->open_regions, name,
			   &counts);
}

void books_region_ended(struct books *books, struct thread_books *thread)
{
	const struct thread_counts counts = mark(books, thread);

	if (thread->open_regions)
		region_table_end(books->image->regions, thread->tid, thread->open_regions--,
				 &counts);
}

bool books_thread_totals(const struct books *books, const struct thread_books *thread,
			 struct thread_totals *totals)
{
	*totals = (struct thread_totals){ .tid = thread->tid,
					  .allocations = whole(books, thread->counts.allocations),
					  .allocated_bytes = thread->counts.allocated_bytes,
					  .frees = whole(books, thread->counts.frees),
					  .freed_bytes = thread->counts.freed_bytes };
	memcpy(totals->name, thread->name, sizeof(totals->name) - 1);
	return totals->allocations || totals->frees;
}

void books_thread_ended(struct books *books, struct thread_books *thread)
{
	struct thread_totals totals;

	stop_releasing(books, thread);
	if (books_thread_totals(books, thread, &totals))
		process_add_thread(books->image->process, &totals);
	*thread = (struct thread_books){ 0 };
}

static void export_sizes(const struct books *books, const __u64 *sizes, struct histogram *histogram)
{
	__u64 counts[SIZE_BINS];

	for (size_t i = 0; i < SIZE_BINS; i++)
		counts[i] = whole(books, sizes[i]);
	histogram_set(histogram, counts);
}

void books_export(const struct books *books)
{
	struct process *process = books->image->process;
	struct totals *totals = &process->totals;

	*totals = books->totals;
	totals->allocations = whole(books, totals->allocations);
	totals->frees = whole(books, totals->frees);
	totals->failed = whole(books, totals->failed);
	totals->live_blocks = whole(books, totals->live_blocks);
	if (books->sample_bytes)
		totals->unmatched_frees = UNMEASURED;
	export_sizes(books, books->allocation_sizes, &process->allocation_sizes);
	export_sizes(books, books->free_sizes, &process->free_sizes);
}
