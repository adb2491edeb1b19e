/*
 * The counting rules. A block is counted before its record is sent, and its free after, so that
 * user space never sees more bytes live than the totals do.
 */
#pragma once

#include "bpf/live_table.h"
#include "bpf/records.h"

/* What a stack costs depends on its size, so some are timed. */
#define TIMED_ONE_IN 16
#define PREEMPTED_NS 200000

static __always_inline __u64 block_key(const struct context *context, __u64 address)
{
	return (__u64)context->thread->tag << BLOCK_LOW_BITS | (address & BLOCK_LOW_MASK);
}

static __always_inline void lose_record(const struct context *context)
{
	atomic_add(&context->image->lost_records, 1);
	count_loss(PROBE_LOSS_RECORD);
}

static __always_inline void count_in_bin(__u64 *bins, __u64 size, __u64 calls)
{
	__u64 bin = size_bin(size);

	asm volatile("" : "+r"(bin));
	if (bin < SIZE_BINS)
		atomic_add(&bins[bin], calls);
}

static __always_inline void add_live_bytes(struct image_counts *image, __u64 size)
{
#if FETCHING_ATOMICS
	const __s64 live = __sync_add_and_fetch(&image->live_bytes, size);
	__s64 peak = image->peak_bytes;

	/* An attempt fails only because another thread has raised the peak meanwhile. */
	for (int tries = 0; tries < 16 && live > peak; tries++) {
		const __s64 found = __sync_val_compare_and_swap(&image->peak_bytes, peak, live);

		if (found == peak)
			break;
		peak = found;
	}
#else
	atomic_add(&image->live_bytes, size);

	const __s64 live = *(volatile __s64 *)&image->live_bytes;

	if (live > image->peak_bytes)
		image->peak_bytes = live;
#endif
}

static __always_inline void count_failure(const struct context *context)
{
	atomic_add(&context->image->failed, 1);
	context->thread->counts.failed++;
	context->thread->new_call.inner_failed = true;
}

/* block is what the table held. */
static __noinline void count_free(const struct context *context, __u64 address, __u64 block)
{
	const __u64 size = (block & BLOCK_LOW_MASK) - 1;
	const __u16 serial = block >> BLOCK_LOW_BITS;

	if (serial && !send_record(context->thread, label(RECORD_FREE, 0, serial), address, size))
		lose_record(context);
	atomic_add(&context->image->live_bytes, -size);
	atomic_add(&context->image->freed_bytes, size);
	count_in_bin(context->image->free_bins, size, 1);
	context->thread->counts.frees++;
	context->thread->counts.freed_bytes += size;
}

/* bytes is 0 if the allocator does not tell. */
static __noinline void count_unmatched_free(const struct context *context, __u64 address,
					    __u64 bytes)
{
	atomic_add(&context->image->unmatched_frees, 1);
	if (bytes)
		atomic_add(&context->image->unmatched_bytes, bytes);
	else
		atomic_add(&context->image->unmatched_unsized, 1);
	if (settings.stack_room_bytes &&
	    !send_record(context->thread, label(RECORD_UNMATCHED_FREE, 0, 0), address, bytes))
		lose_record(context);
}

static __always_inline __s64 next_sample_gap(void)
{
	const struct control *state = the_control();

	return state ? state->sample_gaps[bpf_get_prandom_u32() % SAMPLE_GAPS] : 0;
}

static __always_inline bool is_sampled(struct thread_state *thread, __u64 size)
{
	if (!settings.samples)
		return true;
	if (!thread->bytes_to_sample)
		thread->bytes_to_sample = next_sample_gap();
	thread->bytes_to_sample -= size;
	if (thread->bytes_to_sample > 0)
		return false;
	thread->bytes_to_sample = 0;
	return true;
}

static __always_inline void count_for_thread(struct thread_state *thread, __u64 size)
{
	struct thread_counts *counts = &thread->counts;

	/* Threads mostly name themselves early. */
	if (counts->allocations < 256 || counts->allocations % 256 == 0)
		bpf_get_current_comm(thread->name, sizeof(thread->name));
	counts->allocations++;
	counts->allocated_bytes += size;
	if ((__s64)(counts->allocated_bytes - counts->freed_bytes) > counts->high_water_bytes)
		counts->high_water_bytes = counts->allocated_bytes - counts->freed_bytes;
}

/* Returns whether the table has room for the block. */
static __always_inline bool keep_block(const struct context *context, __u64 address, __u64 block)
{
	const __u64 replaced = address >> BLOCK_LOW_BITS
				       ? TABLE_FULL
				       : live_insert(block_key(context, address), block);

	if (replaced == TABLE_FULL) {
		count_loss(PROBE_LOSS_TABLE_FULL);
		return false;
	}
	if (replaced) {
		count_loss(PROBE_LOSS_FREE_UNSEEN);
		count_free(context, address, replaced);
	}
	return true;
}

/* Looks the thread up again, which costs less than being verified for every kind of call. */
VERIFIED_ONCE int send_allocation(__u64 address, __u64 size, __u64 serial)
{
	struct context context;

	if (!find_context(&context))
		return 0;

	const __u64 labels = label(serial ? RECORD_ALLOCATION : RECORD_REGION_SIZE,
				   context.thread->region_depth ? RECORD_IN_REGION : 0, serial);
	const __u64 start_ns = serial && serial % TIMED_ONE_IN == 0 ? bpf_ktime_get_ns() : 0;
	const bool is_sent = (serial && send_with_stack(&context, labels, address, size)) ||
			     send_record(context.thread, labels, address, size);

	if (!is_sent && serial)
		lose_record(&context);
	if (start_ns) {
		const __u64 took_ns = bpf_ktime_get_ns() - start_ns;

		context.thread->cost_ns += took_ns < PREEMPTED_NS ? took_ns * TIMED_ONE_IN : 0;
	}
	return 0;
}

/* Never 0, which marks a block that user space does not hear of. */
static __always_inline __u64 next_serial(struct thread_state *thread)
{
	return (__u16)(++thread->serial + thread->tid * 1021) | 0x8000;
}

static __noinline void count_allocation(const struct context *context, __u64 address, __u64 size,
					__u32 allocator)
{
	struct thread_state *thread = context->thread;
	struct image_counts *image = context->image;
	__u64 serial =
		settings.stack_room_bytes && is_sampled(thread, size) ? next_serial(thread) : 0;

	if (!keep_block(context, address, serial << BLOCK_LOW_BITS | (size + 1)))
		serial = 0;
	add_live_bytes(image, size);
	atomic_add(&image->allocated_bytes, size);
	count_in_bin(image->allocation_bins, size, 1);
	if (!(image->allocators & 1U << allocator % 32))
		image->allocators |= 1U << allocator % 32;
	count_for_thread(thread, size);
	thread->new_call.inner_block = address;
	if (serial || thread->region_depth)
		send_allocation(address, size, serial);
}
