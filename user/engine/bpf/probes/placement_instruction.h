/* Instructions, reduced to what placing a probe depends on. Any host decodes both architectures. */
#pragma once

#include <capstone.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/cleanup.h"

/*
 * Scratch registers are numbered from 1, the arguments first and in order. 0 is any other register,
 * such as the stack pointer, the link register or one that the caller expects to get back.
 */
#define SCRATCH_REGISTERS 18

enum instruction_kind {
	INSTRUCTION_OTHER,
	INSTRUCTION_PLAIN, /* changes nothing but the flags and one scratch register */
	INSTRUCTION_BRANCH,
	INSTRUCTION_JUMP,
	INSTRUCTION_CALL,
	INSTRUCTION_RETURN,
};

/* What the kernel does with a probe on it. */
enum treatment {
	TREATMENT_STEPPED,
	TREATMENT_EMULATED,
	TREATMENT_REFUSED,
};

struct probe_instruction {
	uint64_t address;
	uint64_t target; /* of a branch, jump or call; 0 if it is indirect */
	enum instruction_kind kind;
	enum treatment treatment;
	uint8_t size;
	uint8_t written;       /* the register that a plain instruction changes, or 0 */
	uint8_t copied_from;   /* the register whose whole value that one gets, or 0 */
	uint8_t zero_tested;   /* the register whose whole value it compares with 0, or 0 */
	bool branches_on_zero; /* by its own test, or else by that just before it */
};

/* Bytes of a file, and their address in it. */
struct machine_code {
	const uint8_t *bytes;
	size_t size;
	uint64_t address;
};

struct instruction_set {
	cs_arch arch;
	cs_mode mode;
	void (*classify)(const cs_insn *decoded, struct probe_instruction *instruction);
	/* For what capstone does not know. NULL where the length of that cannot be told. */
	bool (*classify_unknown)(struct machine_code code, struct probe_instruction *instruction);
	/* If the code jumps through a slot of the global offset table, that slot; else 0. */
	uint64_t (*jump_slot)(struct machine_code code);
};

extern const struct instruction_set x86_64_instructions;
extern const struct instruction_set arm64_instructions;

struct decoder {
	const struct instruction_set *set;
	csh handle;
	cs_insn *decoded;
};

/* For an EM_* value; NULL if it is neither of ours. */
struct decoder *decoder_new(unsigned machine);
void decoder_free(struct decoder *decoder);
DEFINE_AUTO(decoder, decoder_free)

/* Takes one instruction off the front of the code. */
bool decoder_next(struct decoder *decoder, struct machine_code *code,
		  struct probe_instruction *instruction);
