/* What the kernel emulates and refuses is in its arch/arm64/kernel/probes/decode-insn.c. */
#include "engine/bpf/probes/placement_instruction.h"

#define INSTRUCTION_BYTES sizeof(uint32_t)

static uint32_t word_at(const uint8_t *bytes, size_t index)
{
	uint32_t word;

	memcpy(&word, bytes + index * sizeof(word), sizeof(word));
	return word;
}

/* Capstone 4 knows neither branch target identification nor pointer authentication. */
static bool is_bti(uint32_t word)
{
	return (word & 0xffffff3f) == 0xd503241f;
}

static bool is_authenticated_branch(uint32_t word)
{
	return (word & 0xfe1ff800) == 0xd61f0800;
}

static bool is_authenticated_return(uint32_t word)
{
	return (word & 0xfffffbff) == 0xd65f0bff;
}

static bool is_refused(uint32_t word)
{
	const bool is_literal_load = (word & 0x3b000000) == 0x18000000;
	const bool is_exclusive = (word & 0x3f800000) == 0x08000000;
	const bool raises_exception = (word & 0xff000000) == 0xd4000000;

	return is_literal_load || is_exclusive || raises_exception || is_authenticated_branch(word);
}

static uint8_t scratch_number(const cs_arm64_op *operand)
{
	const uint8_t number =
		operand->type == ARM64_OP_REG ? arm64_register_number(operand->reg) : 0;

	return number <= SCRATCH_REGISTERS ? number : 0;
}

static bool describe_if_plain(const cs_insn *decoded, struct probe_instruction *instruction)
{
	const cs_arm64 *detail = &decoded->detail->arm64;
	const cs_arm64_op *operands = detail->operands;

	switch (decoded->id) {
	case ARM64_INS_NOP:
	case ARM64_INS_CMP:
	case ARM64_INS_CMN:
	case ARM64_INS_CCMP:
	case ARM64_INS_TST:
		return true;
	case ARM64_INS_MOV:
		if (operands[0].reg >= ARM64_REG_X0)
			instruction->copied_from = scratch_number(&operands[1]);
		/* fall through */
	case ARM64_INS_MOVZ:
	case ARM64_INS_MOVN:
	case ARM64_INS_MOVK:
	case ARM64_INS_MRS:
	case ARM64_INS_LDR:
	case ARM64_INS_ADD:
	case ARM64_INS_SUB:
	case ARM64_INS_AND:
	case ARM64_INS_ORR:
	case ARM64_INS_LSL:
	case ARM64_INS_LSR:
	case ARM64_INS_MUL:
	case ARM64_INS_UMULH:
		instruction->written = scratch_number(&operands[0]);
		return instruction->written && !detail->writeback;
	default:
		return is_bti(word_at(decoded->bytes, 0));
	}
}

void arm64_classify(const cs_insn *decoded, struct probe_instruction *instruction)
{
	const cs_arm64_op *first = decoded->detail->arm64.operands;
	const bool transfers = instruction->flow != FLOW_NEXT && instruction->flow != FLOW_LOST;

	instruction->is_plain = describe_if_plain(decoded, instruction);
	if (decoded->id == ARM64_INS_CBZ) {
		instruction->branches_on_zero = first->reg >= ARM64_REG_X0;
		instruction->zero_tested = scratch_number(first);
	}
	if (transfers || decoded->id == ARM64_INS_ADR || decoded->id == ARM64_INS_ADRP)
		instruction->treatment = TREATMENT_EMULATED;
	else if (is_refused(word_at(decoded->bytes, 0)))
		instruction->treatment = TREATMENT_REFUSED;
}

size_t arm64_classify_unknown(struct machine_code code, struct probe_instruction *instruction)
{
	if (code.size < INSTRUCTION_BYTES)
		return 0;

	const uint32_t word = word_at(code.bytes, 0);

	instruction->flow = is_authenticated_return(word) ? FLOW_RETURN : FLOW_NEXT;
	instruction->treatment = is_refused(word) ? TREATMENT_REFUSED : TREATMENT_STEPPED;
	return INSTRUCTION_BYTES;
}

/* [bti c] adrp x16, page; ldr x17, [x16, offset]; ... br x17 */
uint64_t arm64_jump_slot(struct machine_code code)
{
	if (code.size < 3 * INSTRUCTION_BYTES)
		return 0;

	const size_t first = is_bti(word_at(code.bytes, 0));
	const uint32_t adrp = word_at(code.bytes, first);
	const uint32_t load = word_at(code.bytes, first + 1);

	if ((adrp & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211)
		return 0;

	const int64_t pages = (int64_t)((int32_t)(adrp << 8) >> 13) * 4 + (adrp >> 29 & 3);
	const uint64_t page = (code.address + first * INSTRUCTION_BYTES) >> 12;

	return ((page + pages) << 12) + (load >> 10 & 0xfff) * sizeof(uint64_t);
}
