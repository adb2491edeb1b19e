#include "heap/sink.h"

uint64_t sink_allocated(struct image *image, const struct block_event *event,
			struct stack_ref stack)
{
	return site_table_allocated(image->sites, event, stack);
}

void sink_allocated_in_region(struct image *image, uint32_t tid, uint64_t size,
			      const struct stack_ref *stack)
{
	region_table_allocated(image->regions, tid, size);
	if (stack)
		region_table_attribute(image->regions, tid, size, stack->id);
}

uint64_t sink_freed(struct image *image, const struct block_event *event)
{
	return site_table_freed(image->sites, event);
}

void sink_freed_unmatched(struct image *image, const struct block_event *event, uint64_t weight)
{
	/* A program that was traced from its start has no older blocks, only invalid frees. */
	if (image->process->origin != ORIGIN_EXEC)
		site_table_freed_unmatched(image->sites, event, weight);
}

void sink_region_mark(struct image *image, uint32_t tid, uint32_t depth, const char *name,
		      const struct thread_counts *counts)
{
	if (name)
		region_table_begin(image->regions, tid, depth, name, counts);
	else
		region_table_end(image->regions, tid, depth, counts);
}

void sink_map_call(struct image *image, const struct map_call *call)
{
	map_table_record(image->maps, call);
}

void sink_lock_wait(struct image *image, const struct wait_event *event)
{
	wait_table_record(image->waits, event);
}

void sink_thread(struct image *image, uint32_t tid, const char *name,
		 const struct thread_counts *counts, bool has_ended)
{
	struct thread_totals totals = { .tid = tid,
					.allocations = counts->allocations,
					.allocated_bytes = counts->allocated_bytes,
					.frees = counts->frees,
					.freed_bytes = counts->freed_bytes };

	if (!totals.allocations && !totals.frees)
		return;
	memcpy(totals.name, name, sizeof(totals.name) - 1);
	if (has_ended)
		process_add_thread(image->process, &totals);
	else
		g_array_append_val(image->living_threads, totals);
}

void sink_miss_allocator_maps(struct image *image)
{
	map_table_miss_allocator_calls(image->maps);
}

void sink_lost_events(struct image *image)
{
	site_table_lost_records(image->sites);
}

void sink_reconcile(struct image *image, uint64_t before_ns,
		    bool (*is_live)(uint64_t address, uint16_t serial, void *context),
		    void *context)
{
	sink_lost_events(image);
	site_table_reconcile(image->sites, before_ns, is_live, context);
}

uint64_t sink_memory_bytes(const struct image *image)
{
	return site_table_memory_bytes(image->sites);
}

void sink_count_loss(struct profile *profile, enum loss loss, uint64_t count)
{
	profile->losses[loss] += count;
}

void sink_set_recounted_losses(struct recording *recording, const uint64_t counts[LOSS_COUNT],
			       bool some_joined_late)
{
	for (enum loss loss = 0; loss < LOSS_COUNT; loss++) {
		uint64_t *total = &recording->profile->losses[loss];
		const uint64_t settled = *total - recording->recounted_losses[loss];

		*total = MAX(settled + counts[loss], loss == LOSS_JOINED_LATE && some_joined_late);
		recording->recounted_losses[loss] = *total - settled;
	}
}
