#include "engine/bpf/records.h"

#include "bpf/gate_event.h"
#include "engine/bpf/follow/allocator_code.h"
#include "engine/bpf/follow/images.h"
#include "engine/bpf/inject/gates.h"
#include "engine/bpf/maps/stack_extent.h"

#define HEAPTAP_DISABLE
#include "heaptap.h"
#include "memory/allocators/in_use.h"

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

	if (head->kind == RECORD_GOROUTINE) {
		address_space_set_goroutine(slot->image->space, trace_time(reader, head), head->tid,
					    head->address, &registers, &copy);
		return stack_ref_of(NO_STACK, false);
	}

	const struct unwound unwound =
		address_space_unwind(slot->image->space, trace_time(reader, head), &registers,
				     &copy, head->flags & RECORD_HAS_GOROUTINE ? head->tid : 0);

	if (unwound.wanted_more || head->flags & RECORD_EXTENT_GUESSED)
		stack_extent_learn(reader->programs, slot, record, &unwound);
	if (head->flags & RECORD_HAS_PYTHON && slot->image->python)
		return python_stacks_merge(slot->image->python, head->tid, unwound.stack);
	return unwound.stack;
}

static void deliver_sample(const struct record_reader *reader, const struct slot *slot,
			   const struct probe_record *record, struct block_event *event)
{
	struct samples *samples = gates_samples(slot->image);

	event->size = gate_size(record->size);
	event->weight = gate_weight(record->size);
	if (samples && record->kind == RECORD_ALLOCATION)
		samples_allocated(samples, event, unwind(reader, slot, record));
	else if (samples)
		samples_freed(samples, event);
}

static void deliver_block(const struct record_reader *reader, const struct slot *slot,
			  const struct probe_record *record)
{
	struct block_event event = { .time_ns = trace_time(reader, record),
				     .address = record->address,
				     .size = record->size,
				     .tid = record->tid,
				     .serial = record->serial };

	if (record->flags & RECORD_HAS_STACK)
		event.function = record->function;
	/* Sizes are rounded by the allocator's rules, also before the counts are first read. */
	if (G_UNLIKELY(!slot->image->process->allocator))
		slot->image->process->allocator = allocator_among_called(slot->counts->allocators);
	if (reader->programs->settings.probes_gate) {
		deliver_sample(reader, slot, record, &event);
	} else if (record->kind == RECORD_ALLOCATION) {
		const struct stack_ref stack = unwind(reader, slot, record);

		sink_allocated(slot->image, &event, stack);
		if (record->flags & RECORD_IN_REGION)
			sink_allocated_in_region(slot->image, record->tid, record->size, &stack);
	} else if (record->kind == RECORD_REGION_SIZE) {
		sink_allocated_in_region(slot->image, record->tid, record->size, NULL);
	} else if (record->kind == RECORD_FREE) {
		sink_freed(slot->image, &event);
	} else if (record->kind == RECORD_UNMATCHED_FREE) {
		event.size = event.size ?: UNMEASURED;
		sink_freed_unmatched(slot->image, &event, 1);
	}
}

static void deliver_map_call(const struct record_reader *reader, const struct slot *slot,
			     const struct stack_record *record)
{
	struct map_call call = { .action = record->head.action,
				 .result = record->head.address,
				 .entry_ns = record->head.size,
				 .return_ns = record->head.time_ns,
				 .time_ns = trace_time(reader, &record->head),
				 .by_allocator = record->head.flags & RECORD_BY_ALLOCATOR,
				 .stack = unwind(reader, slot, &record->head) };

	memcpy(call.arguments, record->arguments, sizeof(call.arguments));
	allocator_code_judge(slot->image, record->registers.pc, &call);
	sink_map_call(slot->image, &call);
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

	sink_lock_wait(slot->image, &event);
}

static void deliver_mark(struct image *image, const struct thread_record *record)
{
	const struct probe_record *head = &record->head;

	if (head->address == HEAPTAP_MARK_BEGIN)
		sink_region_mark(image, head->tid, head->size, record->text, &record->counts);
	else if (head->address == HEAPTAP_MARK_END)
		sink_region_mark(image, head->tid, head->size, NULL, &record->counts);
	else if (head->address == HEAPTAP_MARK_MALLINFO)
		image->reported_mallinfo = mallinfo_figures_from(record->text);
}

static void deliver_python(struct python_stacks *python, const struct probe_record *record)
{
	if (!python)
		return;
	if (record->kind == RECORD_PYTHON_CODE)
		python_stacks_describe(python, &((const struct python_code_record *)record)->code,
				       sizeof(struct python_code) + record->size);
	else if (record->kind == RECORD_PYTHON_FRAMES)
		python_stacks_set_frames(python, record->tid, record->address,
					 ((const struct python_frames_record *)record)->frames,
					 record->size);
	else
		python_stacks_end_thread(python, record->tid);
}

void record_deliver(const struct record_reader *reader, const struct probe_record *record)
{
	struct slot *slot = slots_at(reader->slots, record->slot);
	const struct thread_record *of_thread = (const struct thread_record *)record;

	if (!slot || record->kind == RECORD_WAKE)
		return;
	switch (record->kind) {
	case RECORD_MAP_CALL:
		deliver_map_call(reader, slot, (const struct stack_record *)record);
		break;
	case RECORD_LOCK_WAIT:
		deliver_lock_wait(reader, slot, record);
		break;
	case RECORD_GOROUTINE:
		unwind(reader, slot, record);
		break;
	case RECORD_MARK:
		deliver_mark(slot->image, of_thread);
		break;
	case RECORD_THREAD_END:
		sink_thread(slot->image, record->tid, of_thread->text, &of_thread->counts, true);
		G_GNUC_FALLTHROUGH;
	case RECORD_PYTHON_CODE:
	case RECORD_PYTHON_FRAMES:
		deliver_python(slot->image->python, record);
		break;
	default:
		deliver_block(reader, slot, record);
	}
}
