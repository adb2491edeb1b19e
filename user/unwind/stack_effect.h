/* Instructions of our own architecture, reduced to what they do to control and to the stack. */
#pragma once

#include "isa/disassembler.h"
#include "unwind/rule.h"

/* A register is an index into preserved[], or one of these. */
enum {
	RETURN_ADDRESS = PRESERVED_REGISTERS,
	OTHER_REGISTER,
};

/* Registers that are loaded from the stack or stored there, one word after another. */
struct transfer {
	bool is_store;
	uint8_t count;
	uint8_t registers[2];
	int32_t offset; /* from sp */
};

/* The effects happen in the order of the fields. */
struct stack_effect {
	uint8_t size;
	enum flow flow;
	uint64_t target; /* of a direct call, jump or branch; else 0 */
	bool sets_sp_to_fp;
	bool changes_fp;    /* other than by a load */
	bool sets_fp_to_sp; /* known on x86-64 only */
	struct transfer transfer;
	int32_t sp_change;
};

/*
 * The disassembler is for OWN_MACHINE, or NULL. FLOW_RETURN includes a tail call into another file.
 * FLOW_LOST includes a trap, an indirect jump and an unknown change of sp; and with a size of 0,
 * bytes that are no instruction.
 */
struct stack_effect stack_effect_at(struct disassembler *disassembler, uint64_t address);
