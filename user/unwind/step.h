/*
 * Walks a stack by rules, one frame at a time. It needs no library and allocates nothing, so it
 * runs inside a target too, where the "copy" is the live stack. It reads nothing outside the copy.
 */
#pragma once

#include "unwind/rule.h"

#define STEP_INLINE static inline __attribute__((always_inline))

/* Deeper stacks lose their outer frames. */
#define MAX_STACK_DEPTH 2048

/* How many of the preserved registers a walk keeps up to date. */
enum tracking {
	TRACK_FRAME_POINTER = 1, /* faster, but STEP_STUCK in the rare frame that needs another */
	TRACK_ALL = PRESERVED_REGISTERS,
};

enum step_result {
	STEP_MOVED,
	STEP_OUTERMOST,
	STEP_PAST_COPY, /* the caller's frame lies above the copy */
	STEP_STUCK,
};

struct cursor {
	/* Within the call, or of an interrupted instruction: it selects the rule and the name. */
	uint64_t address;
	uint64_t sp;
	uint64_t preserved[PRESERVED_REGISTERS];
	uint64_t signal_frame; /* where this frame's other registers are, or 0 */
	bool assumed;	       /* this frame was found by a frame pointer */
};

STEP_INLINE struct cursor cursor_start(const struct registers *registers, enum tracking tracking)
{
	struct cursor cursor = { .address = plain_code_address(registers->pc) - 1,
				 .sp = registers->sp };

	for (unsigned i = 0; i < tracking; i++)
		cursor.preserved[i] = registers->preserved[i];
	return cursor;
}

STEP_INLINE bool stack_read(const struct stack_copy *stack, uint64_t address, uint64_t *word)
{
	const uint64_t offset = address - stack->address;

	if (__builtin_expect(stack->size < 8 || offset > stack->size - 8, 0))
		return false;
	__builtin_memcpy(word, stack->bytes + offset, 8);
	return true;
}

STEP_INLINE enum step_result step_failed_at(const struct stack_copy *stack, uint64_t address)
{
	return address >= stack->address ? STEP_PAST_COPY : STEP_STUCK;
}

STEP_INLINE bool cursor_register(const struct cursor *cursor, unsigned base,
				 const struct stack_copy *stack, enum tracking tracking,
				 uint64_t *value)
{
	if (base >= BASE_SCRATCH)
		return cursor->signal_frame && base - BASE_SCRATCH < DWARF_PC &&
		       stack_read(stack,
				  cursor->signal_frame + signal_frame_offset(base - BASE_SCRATCH),
				  value);
	*value = cursor->sp;
	/* Constant indexes let the compiler keep a cursor in registers. */
	for (unsigned i = 0; i < tracking; i++)
		if (i == base)
			*value = cursor->preserved[i];
	return base == BASE_SP || base < tracking;
}

STEP_INLINE enum step_result cursor_return(struct cursor *cursor, uint64_t cfa, uint64_t pc,
					   bool assumed)
{
	cursor->address = plain_code_address(pc) - 1;
	cursor->sp = cfa;
	cursor->signal_frame = 0;
	cursor->assumed = assumed;
	if (__builtin_expect(pc != 0, 1))
		return STEP_MOVED;
	/* A null return address is the ABI's other mark of an outermost frame. */
	return assumed ? STEP_STUCK : STEP_OUTERMOST;
}

STEP_INLINE uint64_t plain_cfa(const struct cursor *cursor, const struct unwind_rule *rule)
{
	return (rule->base == BASE_SP ? cursor->sp : cursor->preserved[BASE_FP]) + rule->cfa_offset;
}

STEP_INLINE enum step_result step_plain(struct cursor *cursor, const struct unwind_rule *rule,
					const struct stack_copy *stack, enum tracking tracking)
{
	uint64_t cfa = plain_cfa(cursor, rule);
	const bool assumed = rule->kind == RULE_FRAME_POINTER;
	uint64_t pc;

	if (!FRAME_POINTER_GIVES_SP && cursor->assumed) {
		if (!rule->slots[BASE_FP])
			return STEP_STUCK;
		cfa = cursor->preserved[BASE_FP] - 8 * rule->slots[BASE_FP];
	}
	if (__builtin_expect(cfa <= cursor->sp || cfa % 8, 0))
		return STEP_STUCK;
	if (!stack_read(stack, cfa + 8 * rule->return_slot, &pc))
		return step_failed_at(stack, cfa + 8 * rule->return_slot);
	/* A slot below the copy is one that an epilogue has popped already. */
	for (unsigned i = 0; i < tracking; i++)
		if (rule->slots[i])
			stack_read(stack, cfa + 8 * rule->slots[i], &cursor->preserved[i]);
	return cursor_return(cursor, cfa, pc, assumed);
}

STEP_INLINE enum step_result step_general(struct cursor *cursor, const struct unwind_rule *rule,
					  const struct stack_copy *stack, enum tracking tracking)
{
	uint64_t base, cfa, pc;

	if (!cursor_register(cursor, rule->base, stack, tracking, &base))
		return STEP_STUCK;
	cfa = base + rule->cfa_offset;
	if (rule->flags & CFA_IS_STORED && !stack_read(stack, cfa, &cfa))
		return step_failed_at(stack, cfa);
	cfa += rule->cfa_addend;
	/* Only an interrupted function can be without a frame. */
	if (cfa < cursor->sp + !cursor->signal_frame)
		return STEP_STUCK;

	if (rule->flags & RETURN_IN_REGISTER) {
		if (!cursor_register(cursor, rule->return_slot, stack, tracking, &pc))
			return STEP_STUCK;
	} else if (!stack_read(stack, cfa + 8 * rule->return_slot, &pc)) {
		return step_failed_at(stack, cfa + 8 * rule->return_slot);
	}
	for (unsigned i = 0; i < tracking; i++) {
		const bool from_base = rule->slots_from_base >> i & 1;

		if (from_base || rule->slots[i])
			stack_read(stack, (from_base ? base : cfa) + 8 * rule->slots[i],
				   &cursor->preserved[i]);
	}
	return cursor_return(cursor, cfa, pc, false);
}

STEP_INLINE enum step_result step_signal(struct cursor *cursor, const struct stack_copy *stack,
					 enum tracking tracking)
{
	static const uint8_t preserved[] = { DWARF_PRESERVED };
	const uint64_t frame = cursor->sp;

	if (!stack_read(stack, frame + signal_frame_offset(DWARF_PC), &cursor->address))
		return step_failed_at(stack, frame);
	/* A return that fails authentication faults with the code still in the pc. */
	cursor->address = plain_code_address(cursor->address);
	stack_read(stack, frame + signal_frame_offset(DWARF_SP), &cursor->sp);
	for (unsigned i = 0; i < tracking; i++)
		stack_read(stack, frame + signal_frame_offset(preserved[i]), &cursor->preserved[i]);
	cursor->signal_frame = frame;
	cursor->assumed = false;
	return STEP_MOVED;
}

/* Moves to the caller, by the rule for cursor->address. */
STEP_INLINE enum step_result cursor_step(struct cursor *cursor, const struct unwind_rule *rule,
					 const struct stack_copy *stack, enum tracking tracking)
{
	if (__builtin_expect(rule->kind == RULE_PLAIN || rule->kind == RULE_FRAME_POINTER, 1))
		return step_plain(cursor, rule, stack, tracking);
	if (rule->kind == RULE_OUTERMOST)
		return STEP_OUTERMOST;
	if (rule->kind == RULE_GENERAL)
		return step_general(cursor, rule, stack, tracking);
	if (rule->kind == RULE_SIGNAL)
		return step_signal(cursor, stack, tracking);
	/* A return address found by a frame pointer may be any pointer to a function. */
	if (rule->kind == RULE_PLANTED && !cursor->assumed && !cursor->signal_frame)
		return STEP_OUTERMOST;
	return STEP_STUCK;
}

/* For RULE_GOROUTINE, at which a walk is stuck: the address of the goroutine's word. */
STEP_INLINE uint64_t goroutine_slot(const struct cursor *cursor, const struct unwind_rule *rule)
{
	return cursor->sp + rule->cfa_addend;
}

/* Takes that step, given the goroutine's stack pointer and its stack. */
STEP_INLINE enum step_result step_to_goroutine(struct cursor *cursor,
					       const struct unwind_rule *rule, uint64_t sp,
					       const struct stack_copy *stack)
{
	cursor->sp = sp;
	cursor->assumed = false;
	return step_plain(cursor, rule, stack, TRACK_ALL);
}

struct stack_walk {
	struct cursor cursor;
	struct stack_copy stack;
	size_t depth;
	const struct unwind_rule *rule; /* of the last frame that was visited */
};

/*
 * Steps outwards until a step fails or the stack is too deep. visit() records the cursor's frame as
 * number walk->depth and returns its rule, or returns NULL to end the walk with STEP_MOVED.
 */
STEP_INLINE enum step_result
stack_walk_run(struct stack_walk *walk,
	       const struct unwind_rule *(*visit)(struct stack_walk *, void *), void *context)
{
	enum step_result result = STEP_MOVED;

	while (result == STEP_MOVED && walk->depth < MAX_STACK_DEPTH &&
	       (walk->rule = visit(walk, context))) {
		walk->depth++;
		result = cursor_step(&walk->cursor, walk->rule, &walk->stack, TRACK_ALL);
	}
	return result;
}
