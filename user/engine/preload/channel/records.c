/* Decodes the library's records, and passes them on to the counters and the sink. */
#include "engine/preload/channel/allocators.h"
#include "engine/preload/channel/reader.h"

/* The library's time for a record, and for each word of a record, on a recent server. */
#define RECORD_COST_NS 15
#define WORD_COST_NS 2

static bool read_copied_part(struct channel_reader *reader, const uint8_t *start, size_t size,
			     struct stack_ref *stack)
{
	struct cursor written;

	if (size < sizeof(written))
		return false;
	memcpy(&written, start, sizeof(written));

	const struct stack_copy copy = { written.sp, size - sizeof(written),
					 start + sizeof(written) };
	struct cursor cursor = { .address = written.address,
				 .sp = written.sp,
				 .assumed = start[offsetof(struct cursor, assumed)] != 0 };

	memcpy(cursor.preserved, written.preserved, sizeof(cursor.preserved));
	*stack = code_finish_walk(reader->code, reader->counters.time_ns, cursor, &copy);
	return true;
}

static G_GNUC_NO_INLINE bool read_lone_stack(struct channel_reader *reader,
					     const struct ring_record *record, const uint8_t *start,
					     size_t size, struct stack_ref *stack)
{
	const size_t count = record->addresses;
	stack_id ids[MAX_STACK_DEPTH + 1];

	*stack = stack_ref_of(NO_STACK, record->flags & STACK_COMPLETE);
	if (record->flags & STACK_COPIED &&
	    !read_copied_part(reader, start + 8 * count, size - 8 * count, stack))
		return false;
	ids[0] = stack->had_no_room ? NO_ROOM : stack->id;
	code_extend_stack(reader->code, reader->counters.time_ns, (const uint64_t *)start, count,
			  ids);
	*stack = stack_ref_of(ids[count], stack->complete);
	return true;
}

static inline bool read_stack(struct channel_reader *reader, struct ring_reader *ring,
			      const uint8_t *start, size_t size, struct stack_ref *stack)
{
	const struct ring_record *record = &ring->next;
	const size_t depth = (size_t)record->kept + record->addresses;

	if (G_UNLIKELY(8U * record->addresses > size || depth > MAX_STACK_DEPTH))
		return false;
	if (!(record->flags & STACK_REMEMBERED))
		return read_lone_stack(reader, record, start, size, stack);
	if (G_UNLIKELY(record->kept > ring->depth))
		return false;
	if (record->addresses)
		code_extend_stack(reader->code, reader->counters.time_ns, (const uint64_t *)start,
				  record->addresses, &ring->stack[record->kept]);
	ring->depth = depth;
	*stack = stack_ref_of(ring->stack[depth], record->flags & STACK_COMPLETE);
	return true;
}

static void record_map_call(struct channel_reader *reader, const struct map_body *body,
			    struct stack_ref stack)
{
	struct map_call call = {
		.action = body->action,
		.result = body->result,
		.time_ns = reader->counters.time_ns,
		.by_allocator = body->is_nested ||
				holds_allocator(code_mapping_at(reader->code, body->caller)),
		.stack = stack,
	};

	memcpy(call.arguments, body->arguments, sizeof(call.arguments));
	sink_map_call(reader->image, &call);
}

static void apply_rare(struct channel_reader *reader, struct ring_reader *ring,
		       union record_body *body, struct stack_ref stack)
{
	struct counters *counters = &reader->counters;
	struct thread_counters *thread = &ring->thread;

	switch ((enum ring_record_kind)ring->next.kind) {
	case RECORD_FAILED:
		counters_failed(counters, body->block.size);
		break;
	case RECORD_RELEASING:
		counters_releasing(counters, thread, body->block.address, body->block.size);
		break;
	case RECORD_RELEASED:
		counters_released(counters, thread);
		break;
	case RECORD_KEPT:
		counters_releasing(counters, thread, 0, 0);
		break;
	case RECORD_FREED_BY_ALLOCATOR:
		counters_freed(counters, thread, body->address, IGNORE_IF_UNKNOWN);
		break;
	case RECORD_MAP_CALL:
		record_map_call(reader, &body->map, stack);
		break;
	case RECORD_THREAD_BEGAN:
		counters_thread_ended(counters, thread);
		thread->tid = body->thread.tid;
		G_GNUC_FALLTHROUGH;
	case RECORD_THREAD_NAMED:
		memcpy(thread->name, body->thread.name, sizeof(thread->name));
		break;
	case RECORD_REGION_BEGAN:
		body->region[sizeof(body->region) - 1] = '\0';
		counters_region_mark(counters, thread, body->region);
		break;
	case RECORD_REGION_ENDED:
		counters_region_mark(counters, thread, NULL);
		break;
	case RECORD_MALLINFO:
		reader->image->reported_mallinfo = mallinfo_figures_from(&body->mallinfo);
		break;
	case RECORD_RULE_WANTED:
		code_publish_rule(reader->code, counters->time_ns, body->address);
		break;
	case RECORD_CODE_CHANGED:
		code_scan(reader->code, counters->time_ns);
		break;
	case RECORD_EXITING:
		reader_hold_exiting(reader, ring, body->exit);
		break;
	default:
		break;
	}
}

static bool apply_python(struct python_stacks *python, struct ring_reader *ring,
			 const void *contents, size_t size)
{
	if (!python)
		return false;
	if (ring->next.kind == RECORD_PYTHON_FRAMES) {
		python_stacks_set_frames(python, (uintptr_t)ring, 0, contents,
					 size / sizeof(struct python_frame));
		ring->has_python_frames = size;
		return true;
	}
	if (size < sizeof(struct python_code))
		return false;
	python_stacks_describe(python, contents, size);
	return true;
}

bool record_apply(struct channel_reader *reader, struct ring_reader *ring, const uint8_t *body)
{
	const struct ring_record *record = &ring->next;
	const size_t bytes = 8 * record->words;
	struct counters *counters = &reader->counters;
	struct stack_ref stack;
	union record_body copy;

	if (G_UNLIKELY(record->kind == RECORD_WRAP || record->kind >= RECORD_KINDS))
		return false;

	const size_t body_bytes = record_body_bytes(record->kind);
	const uint64_t time_ns = ticks_to_time_ns(reader->scale, record->stamp);

	if (G_UNLIKELY(bytes < sizeof(*record) + body_bytes))
		return false;
	counters->time_ns = MAX(counters->time_ns, time_ns);
	reader->work_ns += RECORD_COST_NS + WORD_COST_NS * MIN(record->words, 64);
	if (record->kind == RECORD_FREED) {
		memcpy(&copy.address, body, sizeof(copy.address));
		counters_freed(counters, &ring->thread, copy.address, 0);
		return true;
	}
	if (record->kind == RECORD_FREED_IN_FORK) {
		memcpy(&copy.block, body, sizeof(copy.block));
		counters_freed(counters, &ring->thread, copy.block.address, copy.block.size);
		return true;
	}
	if (G_UNLIKELY(record->kind == RECORD_PYTHON_CODE || record->kind == RECORD_PYTHON_FRAMES))
		return apply_python(reader->image->python, ring, body, bytes - sizeof(*record));
	if (G_UNLIKELY(!read_stack(reader, ring, body + body_bytes,
				   bytes - sizeof(*record) - body_bytes, &stack)))
		return false;
	if (G_UNLIKELY(ring->has_python_frames))
		stack = python_stacks_merge(reader->image->python, (uintptr_t)ring, stack);
	if (G_LIKELY(record->kind == RECORD_ALLOCATED)) {
		memcpy(&copy.allocation, body, sizeof(copy.allocation));
		if (G_UNLIKELY(copy.allocation.function >= FUNCTION_COUNT))
			return false;
		counters_allocated(counters, &ring->thread, copy.allocation.address,
				   copy.allocation.size, copy.allocation.function, stack);
	} else {
		memcpy(&copy, body, body_bytes);
		apply_rare(reader, ring, &copy, stack);
	}
	return true;
}
