/* The one wrapper around Capstone. Any host decodes both x86-64 and arm64. */
#pragma once

#include <capstone.h>

#include "elf/file.h"

/* Where control goes after an instruction. */
enum flow {
	FLOW_NEXT,
	FLOW_CALL,
	FLOW_JUMP,
	FLOW_BRANCH, /* to the target, or to the next instruction */
	FLOW_RETURN,
	FLOW_LOST, /* cannot be told */
};

struct instruction {
	const cs_insn *decoded; /* valid until the disassembler's next call */
	enum flow flow;
	uint64_t target; /* of a direct call, jump or branch; else 0 */
};

/* Bytes of a file, and their address in the file. */
struct machine_code {
	const uint8_t *bytes;
	size_t size;
	uint64_t address;
};

struct disassembler {
	bool is_arm64;
	csh capstone;
	cs_insn *decoded;
	const struct elf_file *file;
	struct elf_window window;
};

/* NULL for any other EM_* value than the two. Only disassembler_read() needs the file. */
struct disassembler *disassembler_new(unsigned machine, const struct elf_file *file);
void disassembler_free(struct disassembler *disassembler);
DEFINE_AUTO(disassembler, disassembler_free)

/* Both return false if Capstone knows no instruction there. */
bool disassembler_decode(struct disassembler *disassembler, struct machine_code code,
			 struct instruction *out);
bool disassembler_read(struct disassembler *disassembler, uint64_t address,
		       struct instruction *out);
/* Lists Capstone's ids of the registers that the last instruction writes. Returns their count. */
uint8_t disassembler_written(const struct disassembler *disassembler, cs_regs written);

/*
 * One number for all widths of a general register. Numbers start at 1 with the arguments in order;
 * then come the other registers that a call may change, and then the preserved registers. The stack
 * pointer, arm64's x29 and x30, and all other kinds of register get 0.
 */
uint8_t x86_64_register_number(unsigned id);
uint8_t arm64_register_number(unsigned id);
enum {
	X86_64_RESULT_REGISTER = 7,
	X86_64_SCRATCH_REGISTERS = 9,
	ARM64_RESULT_REGISTER = 1,
	ARM64_SCRATCH_REGISTERS = 19,
	MAX_REGISTER_NUMBER = 29,
};
