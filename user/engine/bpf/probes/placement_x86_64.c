/* What the kernel emulates and refuses is in its arch/x86/kernel/uprobes.c. */
#include <glib.h>
#include <string.h>

#include "engine/bpf/probes/placement_instruction.h"

static const x86_reg scratch_registers[][4] = {
	{ X86_REG_RDI, X86_REG_EDI, X86_REG_DI, X86_REG_DIL },
	{ X86_REG_RSI, X86_REG_ESI, X86_REG_SI, X86_REG_SIL },
	{ X86_REG_RDX, X86_REG_EDX, X86_REG_DX, X86_REG_DL },
	{ X86_REG_RCX, X86_REG_ECX, X86_REG_CX, X86_REG_CL },
	{ X86_REG_R8, X86_REG_R8D, X86_REG_R8W, X86_REG_R8B },
	{ X86_REG_R9, X86_REG_R9D, X86_REG_R9W, X86_REG_R9B },
	{ X86_REG_RAX, X86_REG_EAX, X86_REG_AX, X86_REG_AL },
	{ X86_REG_R10, X86_REG_R10D, X86_REG_R10W, X86_REG_R10B },
	{ X86_REG_R11, X86_REG_R11D, X86_REG_R11W, X86_REG_R11B },
};

static const uint8_t refused_prefixes[] = { X86_PREFIX_LOCK, X86_PREFIX_CS, X86_PREFIX_DS,
					    X86_PREFIX_ES, X86_PREFIX_SS };
static const uint8_t other_prefixes[] = { X86_PREFIX_FS,       X86_PREFIX_GS,  X86_PREFIX_OPSIZE,
					  X86_PREFIX_ADDRSIZE, X86_PREFIX_REP, X86_PREFIX_REPNE };

static uint8_t scratch_number(const cs_x86_op *operand)
{
	if (operand->type != X86_OP_REG)
		return 0;
	for (size_t i = 0; i < G_N_ELEMENTS(scratch_registers); i++)
		for (size_t width = 0; width < G_N_ELEMENTS(*scratch_registers); width++)
			if (scratch_registers[i][width] == operand->reg)
				return i + 1;
	return 0;
}

static enum treatment treatment_of(const cs_insn *decoded)
{
	const uint8_t *bytes = decoded->bytes;
	bool has_size_prefix = false;
	size_t i = 0;

	/* Capstone keeps only one prefix of each group, but the kernel looks at them all. */
	for (; i + 1 < decoded->size; i++) {
		if (memchr(refused_prefixes, bytes[i], sizeof(refused_prefixes)))
			return TREATMENT_REFUSED;
		if (!memchr(other_prefixes, bytes[i], sizeof(other_prefixes)))
			break;
		has_size_prefix |= bytes[i] == X86_PREFIX_OPSIZE;
	}

	const uint8_t opcode = bytes[i];
	/* call, jmp, short jmp, short jcc, jcc; and push, but only in its shortest form. */
	const bool is_branch = opcode == 0xe8 || opcode == 0xe9 || opcode == 0xeb ||
			       (opcode & 0xf0) == 0x70 ||
			       (opcode == 0x0f && (bytes[i + 1] & 0xf0) == 0x80);
	const bool is_push = decoded->id == X86_INS_PUSH &&
			     (bytes[decoded->size - 1] & 0xf8) == 0x50 &&
			     decoded->size == (bytes[0] == 0x41 ? 2 : 1);

	if (is_branch)
		return has_size_prefix ? TREATMENT_REFUSED : TREATMENT_EMULATED;
	if (decoded->id == X86_INS_INT3 || decoded->id == X86_INS_HLT)
		return TREATMENT_REFUSED;
	return is_push || opcode == 0x90 ? TREATMENT_EMULATED : TREATMENT_STEPPED;
}

static bool is_in_group(const cs_insn *decoded, uint8_t group)
{
	return memchr(decoded->detail->groups, group, decoded->detail->groups_count);
}

static enum instruction_kind kind_of(const cs_insn *decoded, struct probe_instruction *instruction)
{
	const cs_x86_op *operands = decoded->detail->x86.operands;

	switch (decoded->id) {
	case X86_INS_TEST:
		if (operands[0].size == sizeof(uint64_t) &&
		    scratch_number(&operands[0]) == scratch_number(&operands[1]))
			instruction->zero_tested = scratch_number(&operands[0]);
		/* fall through */
	case X86_INS_ENDBR64:
	case X86_INS_NOP:
	case X86_INS_CMP:
		return INSTRUCTION_PLAIN;
	case X86_INS_MOV:
		if (operands[0].size == sizeof(uint64_t))
			instruction->copied_from = scratch_number(&operands[1]);
		/* fall through */
	case X86_INS_MOVABS:
	case X86_INS_MOVZX:
	case X86_INS_MOVSXD:
	case X86_INS_LEA:
	case X86_INS_ADD:
	case X86_INS_SUB:
	case X86_INS_AND:
	case X86_INS_OR:
	case X86_INS_XOR:
	case X86_INS_NEG:
	case X86_INS_NOT:
	case X86_INS_SHL:
	case X86_INS_SHR:
	case X86_INS_SAR:
		instruction->written = scratch_number(&operands[0]);
		return instruction->written ? INSTRUCTION_PLAIN : INSTRUCTION_OTHER;
	case X86_INS_RET:
		return INSTRUCTION_RETURN;
	case X86_INS_CALL:
		return INSTRUCTION_CALL;
	case X86_INS_JMP:
		return INSTRUCTION_JUMP;
	default:
		return is_in_group(decoded, CS_GRP_BRANCH_RELATIVE) ? INSTRUCTION_BRANCH
								    : INSTRUCTION_OTHER;
	}
}

static void classify(const cs_insn *decoded, struct probe_instruction *instruction)
{
	instruction->treatment = treatment_of(decoded);
	instruction->kind = kind_of(decoded, instruction);
	instruction->branches_on_zero = decoded->id == X86_INS_JE;
	if (is_in_group(decoded, CS_GRP_BRANCH_RELATIVE))
		instruction->target = decoded->detail->x86.operands[0].imm;
}

static bool skip(const struct machine_code *code, size_t *position, const char *bytes)
{
	const size_t size = strlen(bytes);

	if (code->size - *position < size || memcmp(code->bytes + *position, bytes, size) != 0)
		return false;
	*position += size;
	return true;
}

/* [endbr64] [bnd] jmp *slot(%rip) */
static uint64_t jump_slot(struct machine_code code)
{
	size_t position = 0;
	int32_t distance;

	skip(&code, &position, "\xf3\x0f\x1e\xfa");
	skip(&code, &position, "\xf2");
	if (!skip(&code, &position, "\xff\x25") || code.size - position < sizeof(distance))
		return 0;
	memcpy(&distance, code.bytes + position, sizeof(distance));
	return code.address + position + sizeof(distance) + distance;
}

const struct instruction_set x86_64_instructions = {
	.arch = CS_ARCH_X86,
	.mode = CS_MODE_64,
	.classify = classify,
	.jump_slot = jump_slot,
};
