#include "engine/bpf/records.h"

#include "engine/bpf/follow/allocator_code.h"
#include "engine/bpf/follow/images.h"
#include "engine/bpf/maps/stack_extent.h"

#define HEAPTAP_DISABLE
#include "heaptap.h"

_Static_assert(sizeof(struct caller_registers) == sizeof(struct registers), "one layout");

static uint64_t trace_time(const struct record_reader *reader, const struct probe_record *record)
{
	return record->time_ns - MIN(reader->start_ns, record->time_ns);
}

static struct stack_ref unwind(const struct record_reader *reader, const struct slot *slot,
			       const struct probe_record *head)
{
	if (!(head->flags & RECORD_HAS_STACK))
		return stack_ref_of(NO_STACK, false);

	const struct stack_record *record = (const struct stack_record *)head;
	const struct stack_copy copy = { record->copy_address, record->copy_bytes, record->copy };
	struct registers registers;

	memcpy(&registers, &record->registers, sizeof(registers));

	const struct unwound unwound = address_space_unwind(
		slot->image->space, trace_time(reader, head), &registers, &copy);

	if (unwound.wanted_more || head->flags & RECORD_EXTENT_GUESSED)
		stack_extent_learn(reader->programs, slot, record, &unwound);
	return unwound.stack;
}

static void deliver_block(const struct record_reader *reader, const struct slot *slot,
			  const struct probe_record *record)
{
	struct site_table *sites = slot->image->sites;
	struct block_event event = { .time_ns = trace_time(reader, record),
				     .address = record->address,
				     .size = record->size,
				     .tid = record->tid,
				     .serial = record->serial };

	if (record->flags & RECORD_IN_REGION)
		region_table_allocated(slot->image->regions, record->tid, record->size);
	if (record->kind == RECORD_ALLOCATION) {
		const struct stack_ref stack = unwind(reader, slot, record);

		if (record->flags & RECORD_HAS_STACK)
			event.function = record->function;
		site_table_allocated(sites, &event, stack);
		if (record->flags & RECORD_IN_REGION)
			region_table_attribute(slot->image->regions, record->tid, record->size,
					       stack.id);
	} else if (record->kind == RECORD_FREE) {
		site_table_freed(sites, &event);
	} else if (record->kind == RECORD_UNMATCHED_FREE) {
		event.size = event.size ?: UNMEASURED;
		site_table_freed_unmatched(sites, &event);
	}
}

static void deliver_map_call(const struct record_reader *reader, const struct slot *slot,
			     const struct stack_record *record)
{
	struct map_call call = { .action = record->head.action,
				 .result = record->head.address,
				 .entry_ns = record->head.size,
				 .return_ns = record->head.time_ns,
				 .by_allocator = record->head.flags & RECORD_BY_ALLOCATOR,
				 .stack = unwind(reader, slot, &record->head) };

	memcpy(call.arguments, record->arguments, sizeof(call.arguments));
	allocator_code_judge(slot->image, record->registers.pc, &call);
	map_table_record(slot->image->maps, &call);
}

static void deliver_lock_wait(const struct record_reader *reader, const struct slot *slot,
			      const struct probe_record *record)
{
	const bool asks_for_memory = record->action != CALL_FREE && record->action != CALL_TRIM;
	const struct wait_event event = { .time_ns = trace_time(reader, record),
					  .wait_ns = record->address,
					  .size = asks_for_memory ? record->size : UNMEASURED,
					  .action = record->action,
					  .tid = record->tid,
					  .stack = unwind(reader, slot, record) };

	wait_table_record(slot->image->waits, &event);
}

static void deliver_mark(struct image *image, const struct thread_record *record)
{
	const struct probe_record *head = &record->head;

	if (head->address == HEAPTAP_MARK_BEGIN)
		region_table_begin(image->regions, head->tid, head->size, record->text,
				   &record->counts);
	else if (head->address == HEAPTAP_MARK_END)
		region_table_end(image->regions, head->tid, head->size, &record->counts);
	else if (head->address == HEAPTAP_MARK_MALLINFO)
		image->reported_mallinfo = mallinfo_figures_from(record->text);
}

struct thread_totals thread_totals_from(uint32_t tid, const char *name,
					const struct thread_counts *counts)
{
	struct thread_totals totals = { .tid = tid,
					.allocations = counts->allocations,
					.allocated_bytes = counts->allocated_bytes,
					.frees = counts->frees,
					.freed_bytes = counts->freed_bytes };

	memcpy(totals.name, name, sizeof(totals.name) - 1);
	return totals;
}

static void deliver_thread_end(struct image *image, const struct thread_record *record)
{
	const struct thread_totals totals =
		thread_totals_from(record->head.tid, record->text, &record->counts);

	if (totals.allocations || totals.frees)
		process_add_thread(image->process, &totals);
}

void record_deliver(const struct record_reader *reader, const struct probe_record *record)
{
	struct slot *slot = slots_at(reader->slots, record->slot);

	if (!slot || record->kind == RECORD_WAKE)
		return;
	switch (record->kind) {
	case RECORD_MAP_CALL:
		deliver_map_call(reader, slot, (const struct stack_record *)record);
		break;
	case RECORD_LOCK_WAIT:
		deliver_lock_wait(reader, slot, record);
		break;
	case RECORD_MARK:
		deliver_mark(slot->image, (const struct thread_record *)record);
		break;
	case RECORD_THREAD_END:
		deliver_thread_end(slot->image, (const struct thread_record *)record);
		break;
	default:
		deliver_block(reader, slot, record);
	}
}
