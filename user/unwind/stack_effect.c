#include "unwind/stack_effect.h"

static uint8_t register_of(const uint16_t *preserved, unsigned name)
{
	for (uint8_t i = 0; i < PRESERVED_REGISTERS; i++)
		if (preserved[i] == name)
			return i;
	return OTHER_REGISTER;
}

static bool writes(const struct disassembler *disassembler, unsigned name)
{
	cs_regs written;

	for (uint8_t i = disassembler_written(disassembler, written); i--;)
		if (written[i] == name)
			return true;
	return false;
}

#ifdef __aarch64__

static const uint16_t preserved_names[] = { ARM64_REG_X29, ARM64_REG_X19, ARM64_REG_X20,
					    ARM64_REG_X21, ARM64_REG_X22, ARM64_REG_X23,
					    ARM64_REG_X24, ARM64_REG_X25, ARM64_REG_X26,
					    ARM64_REG_X27, ARM64_REG_X28 };

static bool is_register(const cs_arm64_op *operand, arm64_reg name)
{
	return operand->type == ARM64_OP_REG && operand->reg == name;
}

/* A load or store whose operand `at` is based on sp. */
static void describe_transfer(const cs_insn *decoded, uint8_t at, struct stack_effect *out)
{
	const cs_arm64 *arm = &decoded->detail->arm64;
	const bool is_post_indexed = at + 1 < arm->op_count;
	struct transfer *transfer = &out->transfer;

	transfer->offset = arm->operands[at].mem.disp;
	if (arm->writeback)
		out->sp_change = is_post_indexed ? arm->operands[at + 1].imm : transfer->offset;
	transfer->is_store = decoded->id == ARM64_INS_STP || decoded->id == ARM64_INS_STR;
	if (!transfer->is_store && decoded->id != ARM64_INS_LDP && decoded->id != ARM64_INS_LDR)
		return;
	while (transfer->count < at) {
		const unsigned name = arm->operands[transfer->count].reg;

		transfer->registers[transfer->count++] =
			name == ARM64_REG_X30 ? RETURN_ADDRESS : register_of(preserved_names, name);
	}
}

static void describe_sp_write(const cs_insn *decoded, struct stack_effect *out)
{
	const cs_arm64_op *operands = decoded->detail->arm64.operands;
	const bool is_sum = (decoded->id == ARM64_INS_ADD || decoded->id == ARM64_INS_SUB) &&
			    operands[2].type == ARM64_OP_IMM;

	out->sets_sp_to_fp = is_register(&operands[1], ARM64_REG_X29);
	if (is_sum && (out->sets_sp_to_fp || is_register(&operands[1], ARM64_REG_SP)))
		out->sp_change = (operands[2].imm << operands[2].shift.value) *
				 (decoded->id == ARM64_INS_ADD ? 1 : -1);
	else if (decoded->id != ARM64_INS_MOV || !out->sets_sp_to_fp)
		out->flow = FLOW_LOST;
}

static void describe(const struct disassembler *disassembler, struct stack_effect *out)
{
	const cs_insn *decoded = disassembler->decoded;
	const cs_arm64 *arm = &decoded->detail->arm64;

	for (uint8_t i = 1; i < MIN(arm->op_count, 3); i++)
		if (arm->operands[i].type == ARM64_OP_MEM &&
		    arm->operands[i].mem.base == ARM64_REG_SP)
			return describe_transfer(decoded, i, out);
	if (decoded->id == ARM64_INS_BR || decoded->id == ARM64_INS_BRK)
		out->flow = FLOW_LOST;
	if (out->flow != FLOW_NEXT)
		return;
	if (is_register(&arm->operands[0], ARM64_REG_SP))
		describe_sp_write(decoded, out);
	else
		out->changes_fp = writes(disassembler, ARM64_REG_X29);
}

#else

static const uint16_t preserved_names[] = { X86_REG_RBP, X86_REG_RBX, X86_REG_R12,
					    X86_REG_R13, X86_REG_R14, X86_REG_R15 };

static void describe_pop(uint8_t loaded, struct stack_effect *out)
{
	out->transfer = (struct transfer){ .count = 1, .registers = { loaded } };
	out->sp_change = 8;
}

static void describe_push(const cs_x86_op *operand, struct stack_effect *out)
{
	if (operand->type == X86_OP_REG)
		out->transfer = (struct transfer){
			true, 1, { register_of(preserved_names, operand->reg) }, -8
		};
	out->sp_change = -8;
}

static void describe_sp_write(const cs_insn *decoded, struct stack_effect *out)
{
	const cs_x86_op *source = &decoded->detail->x86.operands[1];
	const unsigned id = decoded->id;

	if ((id == X86_INS_ADD || id == X86_INS_SUB) && source->type == X86_OP_IMM) {
		out->sp_change = id == X86_INS_ADD ? source->imm : -source->imm;
	} else if (id == X86_INS_LEA && !source->mem.index &&
		   (source->mem.base == X86_REG_RBP || source->mem.base == X86_REG_RSP)) {
		out->sets_sp_to_fp = source->mem.base == X86_REG_RBP;
		out->sp_change = source->mem.disp;
	} else if (id == X86_INS_MOV && source->type == X86_OP_REG && source->reg == X86_REG_RBP) {
		out->sets_sp_to_fp = true;
	} else {
		out->flow = FLOW_LOST;
	}
}

static void describe(const struct disassembler *disassembler, struct stack_effect *out)
{
	const cs_insn *decoded = disassembler->decoded;
	const cs_x86_op *first = &decoded->detail->x86.operands[0];
	const unsigned id = decoded->id;
	const bool is_indirect_jump = out->flow == FLOW_JUMP && !out->target;

	if (out->flow == FLOW_RETURN ||
	    (is_indirect_jump && first->type == X86_OP_MEM && first->mem.base == X86_REG_RIP)) {
		out->flow = FLOW_RETURN;
		describe_pop(RETURN_ADDRESS, out);
	} else if (is_indirect_jump || id == X86_INS_INT3 || id == X86_INS_UD2 ||
		   id == X86_INS_HLT) {
		out->flow = FLOW_LOST;
	} else if (out->flow != FLOW_NEXT) {
		return;
	} else if (id == X86_INS_PUSH) {
		describe_push(first, out);
	} else if (id == X86_INS_POP && first->type == X86_OP_REG && first->reg != X86_REG_RSP) {
		describe_pop(register_of(preserved_names, first->reg), out);
	} else if (id == X86_INS_LEAVE) {
		out->sets_sp_to_fp = true;
		describe_pop(BASE_FP, out);
	} else if (writes(disassembler, X86_REG_RSP)) {
		describe_sp_write(decoded, out);
	} else {
		out->changes_fp =
			writes(disassembler, X86_REG_RBP) || writes(disassembler, X86_REG_EBP);
		out->sets_fp_to_sp = out->changes_fp && id == X86_INS_MOV &&
				     first[1].type == X86_OP_REG && first[1].reg == X86_REG_RSP;
	}
}

#endif

struct stack_effect stack_effect_at(struct disassembler *disassembler, uint64_t address)
{
	struct instruction next;

	if (!disassembler || !disassembler_read(disassembler, address, &next))
		return (struct stack_effect){ .flow = FLOW_LOST };

	struct stack_effect effect = { .size = next.decoded->size,
				       .flow = next.flow,
				       .target = next.target };

	describe(disassembler, &effect);
	return effect;
}
