/* What the kernel emulates and refuses is in its arch/x86/kernel/uprobes.c. */
#include "engine/bpf/probes/placement_instruction.h"

static const uint8_t refused_prefixes[] = { X86_PREFIX_LOCK, X86_PREFIX_CS, X86_PREFIX_DS,
					    X86_PREFIX_ES, X86_PREFIX_SS };
static const uint8_t other_prefixes[] = { X86_PREFIX_FS,       X86_PREFIX_GS,  X86_PREFIX_OPSIZE,
					  X86_PREFIX_ADDRSIZE, X86_PREFIX_REP, X86_PREFIX_REPNE };

static uint8_t scratch_number(const cs_x86_op *operand)
{
	const uint8_t number =
		operand->type == X86_OP_REG ? x86_64_register_number(operand->reg) : 0;

	return number <= X86_64_SCRATCH_REGISTERS ? number : 0;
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

static bool describe_if_plain(const cs_insn *decoded, struct probe_instruction *instruction)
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
		return true;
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
		return instruction->written;
	default:
		return false;
	}
}

void x86_64_classify(const cs_insn *decoded, struct probe_instruction *instruction)
{
	instruction->treatment = treatment_of(decoded);
	instruction->is_plain = describe_if_plain(decoded, instruction);
	instruction->branches_on_zero = decoded->id == X86_INS_JE;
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
uint64_t x86_64_jump_slot(struct machine_code code)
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
