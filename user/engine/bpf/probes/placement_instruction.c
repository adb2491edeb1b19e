#include "engine/bpf/probes/placement_instruction.h"

bool probe_instruction_next(struct disassembler *disassembler, struct machine_code *code,
			    struct probe_instruction *instruction)
{
	struct instruction next;
	size_t size = 0;

	*instruction = (struct probe_instruction){ .address = code->address };
	if (disassembler_decode(disassembler, *code, &next)) {
		size = next.decoded->size;
		instruction->flow = next.flow;
		instruction->target = next.target;
		(disassembler->is_arm64 ? arm64_classify : x86_64_classify)(next.decoded,
									    instruction);
	} else if (disassembler->is_arm64) {
		size = arm64_classify_unknown(*code, instruction);
	}
	*code = (struct machine_code){ code->bytes + size, code->size - size,
				       code->address + size };
	return size;
}

uint64_t stub_jump_slot(const struct disassembler *disassembler, struct machine_code code)
{
	return disassembler->is_arm64 ? arm64_jump_slot(code) : x86_64_jump_slot(code);
}
