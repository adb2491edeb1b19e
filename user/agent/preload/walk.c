#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <signal.h>
#include <string.h>

#include "agent/preload/python.h"
#include "agent/preload/symbols.h"
#include "agent/preload/writer.h"
#include "bpf/goroutine.h"

/* No larger than any page. */
#define PROBE_STEP 4096
/* An sp further below the known part is on another stack: the kernel keeps a wider gap. */
#define MAX_STACK_LEAP (64U << 20)

/* The kernel reads the mask before it refuses the request. */
bool is_readable(uint64_t address)
{
	return address && SYSCALL(rt_sigprocmask, -1, address, NULL, _NSIG / 8) == -EINVAL;
}

void walker_start(struct walker *walker)
{
	void *self = __builtin_thread_pointer();

	/* glibc puts a thread's own data just above its stack. */
	walker->top = (uint64_t)(self == library.main_thread ? (void *)_dl_argv : self);
	walker->low = walker->top / PROBE_STEP * PROBE_STEP;
	walker->has_found_bottom = false;
	walker->depth = 0;
}

bool walker_owns(struct walker *walker, uint64_t sp)
{
	while (sp < walker->low && walker->low - sp < MAX_STACK_LEAP && !walker->has_found_bottom) {
		walker->has_found_bottom = !is_readable(walker->low - PROBE_STEP);
		if (!walker->has_found_bottom)
			walker->low -= PROBE_STEP;
	}
	return sp >= walker->low && sp < walker->top;
}

HOT_INLINE struct stack_copy live_stack(uint64_t sp, uint64_t end)
{
	return (struct stack_copy){ .address = sp, .size = end - sp, .bytes = (uint8_t *)sp };
}

struct rule_slots {
	struct rule_slot *slots;
	uint32_t mask;
};

HOT_INLINE struct rule_slots published_rules(void)
{
	const uint32_t count = LOAD(image.channel->rule_slots, acquire);

	return (struct rule_slots){ &image.channel->rules[count], count - 1 };
}

HOT_INLINE const struct unwind_rule *find_rule(struct rule_slots table, uint64_t address)
{
	for (uint32_t i = rule_hash(address);; i++) {
		struct rule_slot *slot = &table.slots[i & table.mask];
		const uint64_t found = LOAD(slot->address, acquire);

		if (LIKELY(found == address))
			return &slot->rule;
		if (found == NO_ADDRESS)
			return NULL;
	}
}

/* How many of the previous stack's outer frames would still lead to the same callers. */
HOT_INLINE uint32_t count_intact(const struct walker *walker, uint64_t sp)
{
	const struct known_frame *frame = walker->known;
	const struct known_frame *end = frame + walker->depth;

	while (frame < end && frame->sp >= sp &&
	       *frame->return_address.slot == frame->return_address.value &&
	       *frame->saved_fp.slot == frame->saved_fp.value)
		frame++;
	return frame - walker->known;
}

HOT_INLINE struct stack_word stack_word_at(uint64_t address)
{
	return (struct stack_word){ (uint64_t *)address, *(uint64_t *)address };
}

/* Puts the new frames on top of those that were kept. */
HOT_INLINE void remember(struct walker *walker, uint32_t kept, uint32_t count)
{
	struct known_frame *frame = &walker->known[kept];

	walker->depth = kept + count;
	for (; count--; frame++) {
		const struct walked_frame *walked = &walker->walked[count];
		const struct unwind_rule *rule = walked->rule;

		frame->address = walked->address;
		frame->sp = walked->sp;
		frame->fp = walked->fp;
		if (UNLIKELY(frame == walker->known)) {
			frame->needs_fp = rule->kind != RULE_OUTERMOST;
			frame->return_address = frame->saved_fp =
				stack_word_at((uint64_t)&frame->sp);
			continue;
		}

		const uint64_t cfa = frame[-1].sp;
		const int64_t fp_slot = frame[-1].needs_fp ? rule->slots[BASE_FP] : 0;

		frame->needs_fp = (rule->base == BASE_FP) | (frame[-1].needs_fp & !fp_slot);
		frame->return_address = stack_word_at(cfa + 8 * rule->return_slot);
		frame->saved_fp = stack_word_at(cfa + 8 * (fp_slot ?: rule->return_slot));
	}
}

/*
 * Walks only until it meets the part of the previous stack that has not changed. It fails, having
 * changed nothing, at an unknown address and in the rare frames that need more than two registers.
 */
HOT_INLINE bool walk_quickly(struct walker *walker, const struct registers *start,
			     struct ring_record *record)
{
	const struct stack_copy stack = live_stack(start->sp, walker->top);
	const struct rule_slots rules = published_rules();
	struct cursor cursor = cursor_start(start, TRACK_FRAME_POINTER);
	uint32_t kept = count_intact(walker, start->sp);
	uint32_t count = 0;

	for (;;) {
		const uint64_t fp = cursor.preserved[BASE_FP];

		while (kept && walker->known[kept - 1].sp < cursor.sp)
			kept--;
		if (kept) {
			const struct known_frame *known = &walker->known[kept - 1];

			if (known->address == cursor.address && known->sp == cursor.sp &&
			    (!known->needs_fp || known->fp == fp))
				break;
		}

		const struct unwind_rule *rule = find_rule(rules, cursor.address);

		if (UNLIKELY(!rule || count == MAX_STACK_DEPTH))
			return false;
		walker->walked[count++] =
			(struct walked_frame){ cursor.address, cursor.sp, fp, rule };
		if (UNLIKELY(rule->kind == RULE_OUTERMOST)) {
			kept = 0;
			break;
		}
		if (UNLIKELY(rule->kind != RULE_PLAIN &&
			     !(FRAME_POINTER_GIVES_SP && rule->kind == RULE_FRAME_POINTER)) ||
		    UNLIKELY(step_plain(&cursor, rule, &stack, TRACK_FRAME_POINTER) != STEP_MOVED))
			return false;
	}
	if (UNLIKELY(kept + count > MAX_STACK_DEPTH))
		return false;
	remember(walker, kept, count);
	record->flags = STACK_REMEMBERED | STACK_COMPLETE;
	record->kept = kept;
	record->addresses = count;
	return true;
}

/* On a stack that is not the thread's own, pages are probed as the walk comes to need them. */
static struct stack_copy stack_around(struct walker *walker, uint64_t sp)
{
	const uint64_t page = sp / PROBE_STEP * PROBE_STEP;

	if (walker_owns(walker, sp))
		return live_stack(page, walker->top);
	return live_stack(page, is_readable(page) ? page + PROBE_STEP : page);
}

static bool extend_foreign_stack(const struct walker *walker, struct stack_walk *walk,
				 const struct unwind_rule *rule)
{
	const uint64_t end = walk->stack.address + walk->stack.size;
	const uint64_t limit = walk->cursor.sp + (uint32_t)rule->cfa_offset + MAX_COPY_BYTES;

	if (end == walker->top || end > limit || !is_readable(end))
		return false;
	walk->stack.size += PROBE_STEP;
	return true;
}

static const struct unwind_rule *ask_for_rule(struct ring_writer *writer, uint64_t address)
{
	writer_put(writer, RECORD_RULE_WANTED, &address);
	writer_flush(writer);
	return find_rule(published_rules(), address);
}

/* At an address with no published rule, leaves the rest to heaptap or else waits for the rule. */
static inline const struct unwind_rule *visit_frame(struct stack_walk *walk, void *context)
{
	static const struct unwind_rule no_rule = { .kind = RULE_NONE };
	struct ring_writer *writer = context;
	struct walker *walker = &writer->walker;
	const struct cursor *cursor = &walk->cursor;
	const struct unwind_rule *rule = find_rule(published_rules(), cursor->address);

	if (!rule && !cursor->signal_frame && !image.channel->has_go &&
	    walker_owns(walker, cursor->sp) && walker->top - cursor->sp <= MAX_COPY_BYTES)
		return NULL;
	if (cursor->signal_frame && cursor->sp - walk->stack.address > walk->stack.size)
		walk->stack = stack_around(walker, cursor->sp);
	walker->walked[walk->depth].address = cursor->address;
	rule = rule ?: ask_for_rule(writer, cursor->address) ?: &no_rule;
	/* The kernel's frame is read in pieces, and only the first failure would be noticed. */
	if (rule->kind == RULE_SIGNAL)
		extend_foreign_stack(walker, walk, rule);
	return rule;
}

/* Moves the walk from Go's call of C to the stack of the goroutine that made it. */
static bool enter_goroutine(struct walker *walker, struct stack_walk *walk)
{
	const uint64_t slot = goroutine_slot(&walk->cursor, walk->rule);
	uint64_t address, depth;

	if (!stack_read(&walk->stack, slot + 8, &depth))
		extend_foreign_stack(walker, walk, walk->rule);
	if (!stack_read(&walk->stack, slot, &address) ||
	    !stack_read(&walk->stack, slot + GO_DEPTH_FROM_GOROUTINE, &depth) ||
	    !is_readable(address) || !is_readable(address + 8))
		return false;

	const uint64_t sp = goroutine_sp((const struct goroutine *)address, depth);

	if (!sp)
		return false;
	walk->stack = stack_around(walker, sp);
	if (sp + walk->rule->cfa_offset > walk->stack.address + walk->stack.size)
		extend_foreign_stack(walker, walk, walk->rule);
	return step_to_goroutine(&walk->cursor, walk->rule, sp, &walk->stack) == STEP_MOVED;
}

/* Returns the record's flags. With STACK_COPIED, heaptap goes on from the cursor. */
static unsigned walk_thoroughly(struct ring_writer *writer, struct stack_walk *walk)
{
	enum step_result result;

	for (;;) {
		result = stack_walk_run(walk, visit_frame, writer);
		if (result == STEP_PAST_COPY &&
		    extend_foreign_stack(&writer->walker, walk, walk->rule))
			walk->depth--;
		else if (result != STEP_STUCK || walk->rule->kind != RULE_GOROUTINE ||
			 !enter_goroutine(&writer->walker, walk))
			break;
	}
	return !walk->rule ? STACK_COPIED : result == STEP_OUTERMOST ? STACK_COMPLETE : 0;
}

/* Once the loader is done, heaptap must see the new code before it is gone, and drop old rules. */
static void follow_code_changes(struct ring_writer *writer)
{
	const uint32_t changes = image.code_changes;

	if (_r_debug.r_state != RT_CONSISTENT)
		return;
	if (image.announced_code_changes != changes) {
		writer_put(writer, RECORD_CODE_CHANGED, NULL);
		writer_flush(writer);
		image.announced_code_changes = changes;
	}
	writer->seen_code_changes = changes;
	writer->walker.depth = 0;
}

/* While we sample, the loader's own calls of the allocator do not show what it is doing. */
EXPORTED int dlclose(void *handle)
{
	if (is_counting() && library.settings.sample_bytes)
		write_and_wait(RECORD_CODE_CHANGED, NULL);

	const int result = NEXT(dlclose)(handle);

	if (library.settings.sample_bytes)
		image.code_changes++;
	return result;
}

HOT_INLINE uint64_t *put_addresses(const struct walker *walker, uint32_t count, uint64_t *place)
{
	while (count--)
		*place++ = walker->walked[count].address;
	return place;
}

static __attribute__((noinline)) void put_thoroughly(struct ring_writer *writer,
						     enum ring_record_kind kind, const void *body,
						     const struct caller *caller)
{
	const struct registers start = { caller->pc, caller->sp, { caller->fp } };
	struct stack_walk walk = { .cursor = cursor_start(&start, TRACK_ALL),
				   .stack = stack_around(&writer->walker, start.sp) };
	const unsigned flags = walk_thoroughly(writer, &walk);
	const struct ring_record record = { .kind = kind, .flags = flags, .addresses = walk.depth };
	const struct cursor rest = walk.cursor;
	const uint32_t copy_bytes = (writer->walker.top - rest.sp) / 8 * 8;
	const uint32_t rest_bytes = flags & STACK_COPIED ? sizeof(rest) + copy_bytes : 0;
	void *place = writer_begin(writer, record, body, 8 * record.addresses + rest_bytes);

	if (!place)
		return;
	place = put_addresses(&writer->walker, record.addresses, place);
	if (rest_bytes)
		memcpy(mempcpy(place, &rest, sizeof(rest)), (void *)rest.sp, copy_bytes);
	writer_publish(writer);
}

HOT_INLINE void put_with_stack(struct ring_writer *writer, enum ring_record_kind kind,
			       const void *body, const struct caller *caller)
{
	const struct registers start = { caller->pc, caller->sp, { caller->fp } };
	struct walker *walker = &writer->walker;
	struct ring_record record = { .kind = kind };

	if (UNLIKELY(writer->seen_code_changes != LOAD(image.code_changes, relaxed)))
		follow_code_changes(writer);
	if (UNLIKELY(image.channel->python.runtime) && !python_put_frames(writer))
		return;
	if (UNLIKELY(start.sp < walker->low || start.sp >= walker->top) ||
	    UNLIKELY(!walk_quickly(walker, &start, &record))) {
		put_thoroughly(writer, kind, body, caller);
		return;
	}

	uint64_t *place = writer_begin(writer, record, body, 8 * record.addresses);

	if (UNLIKELY(!place)) {
		walker->depth = 0;
		return;
	}
	put_addresses(walker, record.addresses, place);
	writer_publish(writer);
}

void write_with_stack(enum ring_record_kind kind, const void *body, const struct caller *caller)
{
	struct ring_writer *writer = writer_acquire((uint64_t)__builtin_dwarf_cfa());

	if (UNLIKELY(!writer))
		return;
	if (!library.settings.has_stacks)
		writer_put(writer, kind, body);
	else if (LIKELY(kind == RECORD_ALLOCATED)) /* a copy of the code for a body of known size */
		put_with_stack(writer, RECORD_ALLOCATED, body, caller);
	else
		put_with_stack(writer, kind, body, caller);
	writer_release(writer);
}
