#include "isa/disassembler.h"

#include <stdatomic.h>

#define MAX_INSTRUCTION_BYTES 16

/* By is_arm64. Capstone builds a large table for each handle, so one is kept for the next use. */
static _Atomic csh spare_handles[2];

struct disassembler *disassembler_new(unsigned machine, const struct elf_file *file)
{
	const bool is_arm64 = machine == EM_AARCH64;

	if (machine != EM_X86_64 && !is_arm64)
		return NULL;

	csh capstone = atomic_exchange(&spare_handles[is_arm64], 0);

	if (!capstone && cs_open(is_arm64 ? CS_ARCH_ARM64 : CS_ARCH_X86,
				 is_arm64 ? CS_MODE_ARM : CS_MODE_64, &capstone) != CS_ERR_OK)
		return NULL;
	cs_option(capstone, CS_OPT_DETAIL, CS_OPT_ON);

	const struct disassembler made = { is_arm64, capstone, cs_malloc(capstone), file, { 0 } };

	return g_memdup2(&made, sizeof(made));
}

void disassembler_free(struct disassembler *disassembler)
{
	if (!disassembler)
		return;
	cs_free(disassembler->decoded, 1);

	csh surplus =
		atomic_exchange(&spare_handles[disassembler->is_arm64], disassembler->capstone);

	if (surplus)
		cs_close(&surplus);
	g_free(disassembler);
}

static bool is_in_group(const cs_insn *decoded, uint8_t group)
{
	return memchr(decoded->detail->groups, group, decoded->detail->groups_count);
}

static struct instruction describe_x86_64(const cs_insn *decoded)
{
	const cs_x86_op *first = decoded->detail->x86.operands;
	const uint64_t target = first->type == X86_OP_IMM ? first->imm : 0;

	if (decoded->id == X86_INS_RET)
		return (struct instruction){ decoded, FLOW_RETURN, 0 };
	if (decoded->id == X86_INS_CALL)
		return (struct instruction){ decoded, FLOW_CALL, target };
	if (decoded->id == X86_INS_JMP)
		return (struct instruction){ decoded, FLOW_JUMP, target };
	if (is_in_group(decoded, CS_GRP_BRANCH_RELATIVE))
		return (struct instruction){ decoded, FLOW_BRANCH, target };
	return (struct instruction){ decoded,
				     is_in_group(decoded, CS_GRP_JUMP) ? FLOW_LOST : FLOW_NEXT, 0 };
}

/* By id, since Capstone 4 puts calls in the group of jumps. */
static struct instruction describe_arm64(const cs_insn *decoded)
{
	const cs_arm64 *detail = &decoded->detail->arm64;
	const cs_arm64_op *last = &detail->operands[MAX(detail->op_count, 1) - 1];
	const uint64_t target = last->type == ARM64_OP_IMM ? last->imm : 0;
	const unsigned id = decoded->id;

	if (id == ARM64_INS_RET)
		return (struct instruction){ decoded, FLOW_RETURN, 0 };
	if (id == ARM64_INS_BL || id == ARM64_INS_BLR)
		return (struct instruction){ decoded, FLOW_CALL, target };
	if (id == ARM64_INS_BR || (id == ARM64_INS_B && detail->cc == ARM64_CC_INVALID))
		return (struct instruction){ decoded, FLOW_JUMP, target };
	if (id == ARM64_INS_B || id == ARM64_INS_CBZ || id == ARM64_INS_CBNZ ||
	    id == ARM64_INS_TBZ || id == ARM64_INS_TBNZ)
		return (struct instruction){ decoded, FLOW_BRANCH, target };
	if (is_in_group(decoded, CS_GRP_JUMP) && !is_in_group(decoded, CS_GRP_CALL))
		return (struct instruction){ decoded, FLOW_LOST, 0 };
	return (struct instruction){ decoded, FLOW_NEXT, 0 };
}

bool disassembler_decode(struct disassembler *disassembler, struct machine_code code,
			 struct instruction *out)
{
	if (!cs_disasm_iter(disassembler->capstone, &code.bytes, &code.size, &code.address,
			    disassembler->decoded))
		return false;
	*out = (disassembler->is_arm64 ? describe_arm64 : describe_x86_64)(disassembler->decoded);
	return true;
}

bool disassembler_read(struct disassembler *disassembler, uint64_t address, struct instruction *out)
{
	uint8_t bytes[MAX_INSTRUCTION_BYTES];
	const size_t size = elf_window_read(&disassembler->window, disassembler->file, address,
					    bytes, sizeof(bytes));

	return disassembler_decode(disassembler, (struct machine_code){ bytes, size, address },
				   out);
}

uint8_t disassembler_written(const struct disassembler *disassembler, cs_regs written)
{
	cs_regs read;
	uint8_t read_count, count = 0;

	cs_regs_access(disassembler->capstone, disassembler->decoded, read, &read_count, written,
		       &count);
	return count;
}

uint8_t x86_64_register_number(unsigned id)
{
#define LETTER(x) X86_REG_R##x##X, X86_REG_E##x##X, X86_REG_##x##X, X86_REG_##x##L, X86_REG_##x##H
#define INDEX(x) X86_REG_R##x, X86_REG_E##x, X86_REG_##x, X86_REG_##x##L
#define NUMBERED(n) X86_REG_R##n, X86_REG_R##n##D, X86_REG_R##n##W, X86_REG_R##n##B
	static const uint16_t widths[][5] = {
		{ INDEX(DI) },	  { INDEX(SI) },    { LETTER(D) },    { LETTER(C) },
		{ NUMBERED(8) },  { NUMBERED(9) },  { LETTER(A) },    { NUMBERED(10) },
		{ NUMBERED(11) }, { LETTER(B) },    { INDEX(BP) },    { NUMBERED(12) },
		{ NUMBERED(13) }, { NUMBERED(14) }, { NUMBERED(15) },
	};

	for (size_t i = 0; id && i < G_N_ELEMENTS(widths); i++)
		for (size_t width = 0; width < G_N_ELEMENTS(*widths); width++)
			if (widths[i][width] == id)
				return i + 1;
	return 0;
}

uint8_t arm64_register_number(unsigned id)
{
	if (id >= ARM64_REG_X0 && id <= ARM64_REG_X28)
		return id - ARM64_REG_X0 + 1;
	return id >= ARM64_REG_W0 && id <= ARM64_REG_W28 ? id - ARM64_REG_W0 + 1 : 0;
}
