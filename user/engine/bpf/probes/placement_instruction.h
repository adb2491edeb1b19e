/* Instructions, reduced to what placing a probe depends on. */
#pragma once

#include "isa/disassembler.h"

/* The numbers of scratch registers go up to this one. Android keeps arm64's x18 for itself. */
#define SCRATCH_REGISTERS (ARM64_SCRATCH_REGISTERS - 1)

/* What the kernel does with an instruction that has a probe. */
enum treatment {
	TREATMENT_STEPPED,
	TREATMENT_EMULATED,
	TREATMENT_REFUSED,
};

struct probe_instruction {
	uint64_t address;
	uint64_t target; /* of a branch, jump or call; 0 if indirect */
	enum flow flow;
	enum treatment treatment;
	bool is_plain;	       /* changes nothing but the flags and one scratch register */
	uint8_t written;       /* the register that a plain instruction changes, or 0 */
	uint8_t copied_from;   /* the register whose whole value `written` gets, or 0 */
	uint8_t zero_tested;   /* the register whose whole value is compared with 0, or 0 */
	bool branches_on_zero; /* by its own test, or by the previous instruction's */
};

/* Takes one instruction off the front of the code. */
bool probe_instruction_next(struct disassembler *disassembler, struct machine_code *code,
			    struct probe_instruction *instruction);
/* If the code jumps through a slot of the global offset table, that slot; else 0. */
uint64_t stub_jump_slot(const struct disassembler *disassembler, struct machine_code code);

/* The halves of those two functions that depend on the architecture. */
void x86_64_classify(const cs_insn *decoded, struct probe_instruction *instruction);
void arm64_classify(const cs_insn *decoded, struct probe_instruction *instruction);
/* For an instruction that Capstone does not know. Returns its size, or 0 at the code's end. */
size_t arm64_classify_unknown(struct machine_code code, struct probe_instruction *instruction);
uint64_t x86_64_jump_slot(struct machine_code code);
uint64_t arm64_jump_slot(struct machine_code code);
