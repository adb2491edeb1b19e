/* Counts the samples that the gate of --inject reports, each by its weight. */
#pragma once

#include "bpf/counting.h"
#include "bpf/frames.h"
#include "bpf/gate_event.h"

/* block is what the table held, or 0 for a sample from before the trace or the fork. */
static __noinline void count_sampled_free(const struct context *context, __u64 address, __u64 block)
{
	if (!block)
		return;

	const __u64 weighted_size = (block & BLOCK_LOW_MASK) - 1;
	const __u64 size = gate_size(weighted_size), weight = gate_weight(weighted_size);

	if (!send_record(context->thread, label(RECORD_FREE, 0, block >> BLOCK_LOW_BITS), address,
			 weighted_size))
		lose_record(context);
	atomic_add(&context->image->freed_bytes, size * weight);
	count_in_bin(context->image->free_bins, size, weight);
	context->thread->counts.frees += weight;
	context->thread->counts.freed_bytes += size * weight;
}

static __always_inline bool keep_sample(const struct context *context, __u64 address, __u64 block)
{
	const __u64 replaced = live_insert(block_key(context, address), block);

	if (replaced == TABLE_FULL) {
		count_loss(PROBE_LOSS_TABLE_FULL);
		return false;
	}
	if (replaced) {
		count_loss(PROBE_LOSS_FREE_UNSEEN);
		count_sampled_free(context, address, replaced);
	}
	return true;
}

static __always_inline void count_sample(const struct context *context, union gate_label about,
					 __u64 address, __u64 weighted_size)
{
	struct thread_state *thread = context->thread;
	const __u64 size = gate_size(weighted_size), weight = gate_weight(weighted_size);
	const __u64 serial = next_serial(thread);

	if (!keep_sample(context, address, serial << BLOCK_LOW_BITS | (weighted_size + 1)))
		return;
	atomic_add(&context->image->allocated_bytes, size * weight);
	count_in_bin(context->image->allocation_bins, size, weight);
	context->image->allocators |= 1U << about.allocator % 32;
	bpf_get_current_comm(thread->name, sizeof(thread->name));
	thread->counts.allocations += weight;
	thread->counts.allocated_bytes += size * weight;
	thread->call.shape.function = about.function;
	send_allocation(address, weighted_size, serial);
}

static __always_inline void take_gate_event(const struct context *context,
					    const struct cpu_state *cpu)
{
	struct thread_state *thread = context->thread;
	const union gate_label about = { argument(cpu, 1) };
	const __u64 address = argument(cpu, 2) & POINTER_MASK;
	const __u64 weighted_size = argument(cpu, 3) & BLOCK_LOW_MASK;
	const __u64 old_block = thread->call.old_block;

	switch (about.event) {
	case GATE_ALLOCATED:
		bpf_probe_read_user(&thread->caller, sizeof(thread->caller),
				    (void *)argument(cpu, 4));
		count_sample(context, about, address, weighted_size);
		break;
	case GATE_FREED:
		count_sampled_free(context, address, live_remove(block_key(context, address)));
		break;
	case GATE_RELEASING:
		thread->call.old_block = live_remove(block_key(context, address));
		break;
	case GATE_RELEASED:
		thread->call.old_block = 0;
		count_sampled_free(context, address, old_block);
		break;
	case GATE_KEPT:
		thread->call.old_block = 0;
		if (old_block)
			keep_sample(context, address, old_block);
		break;
	case GATE_FAILED:
		atomic_add(&context->image->failed, gate_weight(weighted_size));
		break;
	default:
		count_loss(PROBE_LOSS_TABLE_FULL);
	}
}
