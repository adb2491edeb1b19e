/* DWARF expressions are evaluated once, with symbols in place of the registers. */
#include "unwind/compile.h"

#include <dwarf.h>
#include <glib.h>
#include <sys/prctl.h>

enum {
	BASE_CONSTANT = -1,
	BASE_CFA = -2,
	MAX_OPERANDS = 8,
	DWARF_ARM64_VG = 46, /* the length of an SVE vector, in words */
};

/* base + offset, or if it is loaded, *(base + offset) + addend. */
struct value {
	int base;
	int64_t offset;
	bool is_loaded;
	int64_t addend;
};

struct operands {
	struct value values[MAX_OPERANDS];
	unsigned count;
};

static const uint8_t preserved_numbers[] = { DWARF_PRESERVED };

static struct value constant(uint64_t number)
{
	return (struct value){ .base = BASE_CONSTANT, .offset = (int64_t)number };
}

static int base_of(uint64_t dwarf_number)
{
	for (int i = 0; i < PRESERVED_REGISTERS; i++)
		if (preserved_numbers[i] == dwarf_number)
			return i;
	return dwarf_number == DWARF_SP ? BASE_SP : BASE_SCRATCH + (int)MIN(dwarf_number, DWARF_PC);
}

static bool push(struct operands *operands, struct value value)
{
	if (operands->count == MAX_OPERANDS)
		return false;
	operands->values[operands->count++] = value;
	return true;
}

/* Every program starts with the machine's default length, as heaptap did. */
static bool push_vector_words(struct operands *operands, uint64_t offset)
{
	const int setting = prctl(PR_SVE_GET_VL);

	return setting >= 0 &&
	       push(operands, constant((setting & PR_SVE_VL_LEN_MASK) / 8 + offset));
}

static bool push_register(struct operands *operands, uint64_t number, uint64_t offset,
			  uint64_t address)
{
	/* A PLT's one expression tells its instructions apart by the low bits of the pc. */
	if (number == DWARF_PC)
		return push(operands, constant(address + offset));
	if (OWN_MACHINE == EM_AARCH64 && number == DWARF_ARM64_VG)
		return push_vector_words(operands, offset);
	return push(operands, (struct value){ .base = base_of(number), .offset = (int64_t)offset });
}

static bool load(struct operands *operands)
{
	if (!operands->count || operands->values[operands->count - 1].is_loaded)
		return false;
	operands->values[operands->count - 1].is_loaded = true;
	return true;
}

static bool combine(struct operands *operands, uint8_t operation)
{
	if (operands->count < 2)
		return false;

	const struct value right = operands->values[--operands->count];
	struct value *left = &operands->values[operands->count - 1];
	int64_t *term = left->is_loaded ? &left->addend : &left->offset;

	if (right.base != BASE_CONSTANT || right.is_loaded)
		return false;
	if (operation == DW_OP_plus)
		return !__builtin_add_overflow(*term, right.offset, term);
	if (operation == DW_OP_minus)
		return !__builtin_sub_overflow(*term, right.offset, term);
	if (left->base != BASE_CONSTANT || left->is_loaded)
		return false;
	if (operation == DW_OP_mul)
		return !__builtin_mul_overflow(*term, right.offset, term);
	if (operation == DW_OP_and)
		*term &= right.offset;
	else if (operation == DW_OP_ge)
		*term = *term >= right.offset;
	else
		*term = (int64_t)((uint64_t)*term << (right.offset & 63));
	return true;
}

static bool apply(struct operands *operands, const Dwarf_Op *op, uint64_t address)
{
	switch (op->atom) {
	case DW_OP_lit0 ... DW_OP_lit31:
		return push(operands, constant(op->atom - DW_OP_lit0));
	case DW_OP_const1u ... DW_OP_consts:
		return push(operands, constant(op->number));
	case DW_OP_breg0 ... DW_OP_breg31:
		return push_register(operands, op->atom - DW_OP_breg0, op->number, address);
	case DW_OP_bregx:
		return push_register(operands, op->number, op->number2, address);
	case DW_OP_call_frame_cfa:
		return push(operands, (struct value){ .base = BASE_CFA });
	case DW_OP_deref:
		return load(operands);
	case DW_OP_plus_uconst:
		return push(operands, constant(op->number)) && combine(operands, DW_OP_plus);
	case DW_OP_plus:
	case DW_OP_minus:
	case DW_OP_mul:
	case DW_OP_and:
	case DW_OP_ge:
	case DW_OP_shl:
		return combine(operands, op->atom);
	default:
		return false;
	}
}

static bool evaluate(const Dwarf_Op *ops, size_t count, uint64_t address, struct value *result)
{
	struct operands operands = { 0 };

	for (size_t i = 0; i < count; i++)
		if (!apply(&operands, &ops[i], address))
			return false;
	if (operands.count)
		*result = operands.values[operands.count - 1];
	return operands.count > 0;
}

static bool compile_cfa(struct unwind_rule *rule, Dwarf_Frame *frame, uint64_t address)
{
	Dwarf_Op *ops;
	size_t count;
	struct value cfa;

	if (dwarf_frame_cfa(frame, &ops, &count) || !evaluate(ops, count, address, &cfa) ||
	    cfa.base < 0)
		return false;
	rule->base = cfa.base;
	rule->cfa_offset = cfa.offset;
	rule->cfa_addend = cfa.addend;
	rule->flags = cfa.is_loaded ? CFA_IS_STORED : 0;
	return rule->cfa_offset == cfa.offset && rule->cfa_addend == cfa.addend;
}

/* Where a register of the caller is. */
struct saved_at {
	enum {
		SAVED_UNKNOWN,
		SAVED_NOWHERE,
		SAVED_IN_REGISTER, /* base */
		SAVED_IN_SLOT,	   /* counted from base */
	} kind;
	int base;
	int16_t slot;
};

static struct saved_at locate(Dwarf_Frame *frame, int number, uint64_t address)
{
	Dwarf_Op storage[3], *ops;
	size_t count;
	struct value value;

	if (dwarf_frame_register(frame, number, storage, &ops, &count))
		return (struct saved_at){ .kind = SAVED_UNKNOWN };
	if (!count && ops)
		return (struct saved_at){ .kind = SAVED_NOWHERE };
	if (!count || ops->atom == DW_OP_regx)
		return (struct saved_at){ .kind = SAVED_IN_REGISTER,
					  .base = base_of(count ? ops->number : (uint64_t)number) };
	if (!evaluate(ops, count, address, &value) || value.is_loaded ||
	    value.offset != (int16_t)(value.offset / 8) * 8)
		return (struct saved_at){ .kind = SAVED_UNKNOWN };
	return (struct saved_at){ SAVED_IN_SLOT, value.base, (int16_t)(value.offset / 8) };
}

/* In a frame with SVE vectors, GCC counts slots from the register that the CFA counts from. */
static struct saved_at count_from_cfa(struct saved_at saved, const struct unwind_rule *rule)
{
	const int32_t slot = saved.slot - rule->cfa_offset / 8;

	if (saved.kind != SAVED_IN_SLOT || saved.base != rule->base ||
	    rule->flags & CFA_IS_STORED || rule->cfa_offset % 8 || !slot || slot != (int16_t)slot)
		return saved;
	return (struct saved_at){ SAVED_IN_SLOT, BASE_CFA, (int16_t)slot };
}

static void compile_preserved(struct unwind_rule *rule, Dwarf_Frame *frame, uint64_t address)
{
	for (unsigned i = 0; i < PRESERVED_REGISTERS; i++) {
		const struct saved_at saved =
			count_from_cfa(locate(frame, preserved_numbers[i], address), rule);

		if (saved.kind != SAVED_IN_SLOT ||
		    (saved.base != BASE_CFA && saved.base != rule->base))
			continue;
		rule->slots[i] = saved.slot;
		rule->slots_from_base |= (saved.base != BASE_CFA) << i;
	}
}

static struct saved_at locate_caller(Dwarf_Frame *frame, uint64_t address)
{
	return locate(frame, dwarf_frame_info(frame, NULL, NULL, NULL), address);
}

bool row_counts_from_sp(Dwarf_Frame *frame, uint64_t address)
{
	const struct saved_at caller = locate_caller(frame, address);

	return caller.kind == SAVED_IN_SLOT && caller.base == BASE_SP;
}

struct unwind_rule rule_compile(Dwarf_Frame *frame, uint64_t address)
{
	struct saved_at caller = locate_caller(frame, address);
	struct unwind_rule rule = { 0 };

	if (caller.kind == SAVED_NOWHERE)
		return (struct unwind_rule){ .kind = RULE_OUTERMOST };
	if (!compile_cfa(&rule, frame, address))
		return NO_RULE;
	caller = count_from_cfa(caller, &rule);
	rule.return_slot = caller.slot;
	if (caller.kind == SAVED_IN_REGISTER) {
		rule.flags |= RETURN_IN_REGISTER;
		rule.return_slot = caller.base;
	} else if (caller.kind != SAVED_IN_SLOT || caller.base != BASE_CFA) {
		return NO_RULE;
	}
	compile_preserved(&rule, frame, address);

	const bool is_plain = !rule.flags && !rule.slots_from_base &&
			      (rule.base == BASE_SP || rule.base == BASE_FP);

	rule.kind = is_plain ? RULE_PLAIN : RULE_GENERAL;
	return rule;
}
