#include "heap/counters.h"

#define FRACTION_BITS 10
#define FEW_BLOCKS 1024
#define MAX_BLOCK_BYTES (UINT64_C(1) << 48)

/* What one call stands for. */
struct weight {
	uint64_t calls;
	uint64_t bytes;
};

void counters_init(struct counters *counters, struct image *image)
{
	*counters = (struct counters){ .image = image,

				       .sample_bytes = image->profile->sample_bytes,
				       .time_ns = image->process->start_ns,
				       .max_kept_blocks = UINT64_MAX,
				       .in_realloc = g_ptr_array_new() };
	if (counters->sample_bytes)
		region_table_expect_estimates(image->regions);
}

void counters_clear(struct counters *counters)
{
	g_ptr_array_unref(counters->in_realloc);
}

void counters_limit(struct counters *counters, bool is_short)
{
	if (!is_short)
		counters->max_kept_blocks = UINT64_MAX;
	else if (counters->max_kept_blocks == UINT64_MAX)
		counters->max_kept_blocks = MAX(counters->kept_blocks, FEW_BLOCKS);
}

static inline struct weight weight_of(const struct counters *counters, uint64_t size)
{
	if (G_LIKELY(!counters->sample_bytes))
		return (struct weight){ 1, size };

	const double weight = sample_weight(size, counters->sample_bytes);

	return (struct weight){ MIN(weight * (1 << FRACTION_BITS), 0x1p62),
				MIN(weight * (double)size, 0x1p62) };
}

static uint64_t whole_calls(const struct counters *counters, uint64_t calls)
{
	return counters->sample_bytes ? (calls + (1 << FRACTION_BITS) / 2) >> FRACTION_BITS : calls;
}

static inline void remove_live(struct counters *counters, struct weight weight)
{
	counters->kept_blocks--;
	counters->totals.live_blocks -= weight.calls;
	counters->totals.live_bytes -= weight.bytes;
}

/* The site table expects the sizes of glibc's chunks, but a sample has the requested size. */
static uint64_t rounded_size(const struct counters *counters, uint64_t size)
{
	if (counters->sample_bytes && counters->image->process->allocator == ALLOCATOR_GLIBC)
		return MAX(32, (size + 8 + 15) & ~UINT64_C(15));
	return size;
}

static G_GNUC_NO_INLINE void count_unmatched_free(struct counters *counters,
						  struct block_event *event, uint64_t size)
{
	/* The library also reports unsampled blocks where its table of samples has overflowed. */
	if (counters->sample_bytes && !size)
		return;

	const uint64_t weight = weight_of(counters, size).calls;

	event->size = size ? rounded_size(counters, size) : UNMEASURED;
	counters->unmatched_frees += weight;
	counters->unmatched_bytes += size ? whole_calls(counters, weight * event->size) : 0;
	counters->has_unsized_frees |= !size;
	sink_freed_unmatched(counters->image, event, weight);
}

void counters_freed(struct counters *counters, struct thread_counters *thread, uint64_t address,
		    uint64_t old_size)
{
	struct block_event event = { .time_ns = counters->time_ns,
				     .address = address,
				     .tid = thread->tid };
	const uint64_t size = sink_freed(counters->image, &event);

	if (G_UNLIKELY(size == UNMEASURED)) {
		if (old_size != IGNORE_IF_UNKNOWN)
			count_unmatched_free(counters, &event, MIN(old_size, MAX_BLOCK_BYTES));
		return;
	}

	const struct weight weight = weight_of(counters, size);

	remove_live(counters, weight);
	counters->totals.frees += weight.calls;
	counters->totals.freed_bytes += weight.bytes;
	counters->free_sizes[size_bin(size)] += weight.calls;
	thread->counts.frees += weight.calls;
	thread->counts.freed_bytes += weight.bytes;
}

static void stop_releasing(struct counters *counters, struct thread_counters *thread)
{
	if (thread->releasing)
		g_ptr_array_remove_fast(counters->in_realloc, thread);
	thread->releasing = 0;
}

void counters_releasing(struct counters *counters, struct thread_counters *thread, uint64_t address,
			uint64_t old_size)
{
	stop_releasing(counters, thread);
	thread->releasing = address;
	thread->releasing_size = old_size;
	if (address)
		g_ptr_array_add(counters->in_realloc, thread);
}

void counters_released(struct counters *counters, struct thread_counters *thread)
{
	if (thread->releasing)
		counters_freed(counters, thread, thread->releasing, thread->releasing_size);
	stop_releasing(counters, thread);
}

/* An allocation ends the thread's own realloc, and proves any realloc of this address done. */
static void settle_reallocs(struct counters *counters, struct thread_counters *thread,
			    uint64_t address)
{
	counters_released(counters, thread);
	for (guint i = counters->in_realloc->len; i--;) {
		struct thread_counters *other = counters->in_realloc->pdata[i];

		if (other->releasing == address)
			counters_released(counters, other);
	}
}

static inline void keep_block(struct counters *counters, const struct block_event *event,
			      struct stack_ref stack)
{
	if (G_UNLIKELY(counters->kept_blocks >= counters->max_kept_blocks)) {
		sink_count_loss(counters->image->profile, LOSS_TABLE_FULL, 1);
		return;
	}

	const uint64_t displaced = sink_allocated(counters->image, event, stack);

	counters->kept_blocks++;
	if (G_UNLIKELY(displaced != UNMEASURED)) {
		sink_count_loss(counters->image->profile, LOSS_FREE_UNSEEN, 1);
		remove_live(counters, weight_of(counters, displaced));
	}
}

void counters_allocated(struct counters *counters, struct thread_counters *thread, uint64_t address,
			uint64_t size, enum allocation_function function, struct stack_ref stack)
{
	const struct block_event event = { .time_ns = counters->time_ns,
					   .address = address,
					   .size = size,
					   .function = function,
					   .tid = thread->tid };
	const struct weight weight = weight_of(counters, size);
	struct totals *totals = &counters->totals;
	struct thread_counts *counts = &thread->counts;

	if (counters->in_realloc->len)
		settle_reallocs(counters, thread, address);
	keep_block(counters, &event, stack);
	totals->allocations += weight.calls;
	totals->allocated_bytes += weight.bytes;
	totals->live_blocks += weight.calls;
	totals->live_bytes += weight.bytes;
	totals->peak_bytes = MAX(totals->peak_bytes, totals->live_bytes);
	counters->allocation_sizes[size_bin(size)] += weight.calls;
	counts->allocations += weight.calls;
	counts->allocated_bytes += weight.bytes;
	if (G_UNLIKELY(thread->open_regions) && !counters->sample_bytes) {
		counts->high_water_bytes =
			MAX(counts->high_water_bytes,
			    (int64_t)(counts->allocated_bytes - counts->freed_bytes));
		sink_allocated_in_region(counters->image, thread->tid, size, &stack);
	}
}

void counters_failed(struct counters *counters, uint64_t size)
{
	counters->totals.failed += weight_of(counters, size).calls;
}

static struct thread_counts whole_counts(const struct counters *counters,
					 const struct thread_counters *thread)
{
	struct thread_counts counts = thread->counts;

	counts.allocations = whole_calls(counters, counts.allocations);
	counts.frees = whole_calls(counters, counts.frees);
	return counts;
}

void counters_region_mark(struct counters *counters, struct thread_counters *thread,
			  const char *name)
{
	const struct thread_counts counts = whole_counts(counters, thread);

	/* High water is measured from one mark to the next. */
	thread->counts.high_water_bytes = counts.allocated_bytes - counts.freed_bytes;
	if (name || thread->open_regions)
		sink_region_mark(counters->image, thread->tid,
				 name ? ++thread->open_regions : thread->open_regions--, name,
				 &counts);
}

void counters_export_thread(const struct counters *counters, const struct thread_counters *thread)
{
	const struct thread_counts counts = whole_counts(counters, thread);

	sink_thread(counters->image, thread->tid, thread->name, &counts, false);
}

void counters_thread_ended(struct counters *counters, struct thread_counters *thread)
{
	const struct thread_counts counts = whole_counts(counters, thread);

	stop_releasing(counters, thread);
	sink_thread(counters->image, thread->tid, thread->name, &counts, true);
	*thread = (struct thread_counters){ 0 };
}

static void export_sizes(const struct counters *counters, const __u64 *sizes,
			 struct histogram *histogram)
{
	__u64 counts[SIZE_BINS];

	for (size_t i = 0; i < SIZE_BINS; i++)
		counts[i] = whole_calls(counters, sizes[i]);
	histogram_set(histogram, counts);
}

void counters_export(const struct counters *counters)
{
	struct process *process = counters->image->process;
	struct totals *totals = &process->totals;

	*totals = counters->totals;
	totals->allocations = whole_calls(counters, totals->allocations);
	totals->frees = whole_calls(counters, totals->frees);
	totals->failed = whole_calls(counters, totals->failed);
	totals->live_blocks = whole_calls(counters, totals->live_blocks);
	totals->unmatched_frees = figure_of(whole_calls(counters, counters->unmatched_frees));
	process->unmatched_bytes =
		counters->has_unsized_frees ? NOT_MEASURED : figure_of(counters->unmatched_bytes);
	/* A sample shows the frees of inherited blocks, but no invalid free. */
	if (counters->sample_bytes && process->origin == ORIGIN_EXEC)
		totals->unmatched_frees = process->unmatched_bytes = NOT_MEASURED;
	export_sizes(counters, counters->allocation_sizes, &process->allocation_sizes);
	export_sizes(counters, counters->free_sizes, &process->free_sizes);
}
