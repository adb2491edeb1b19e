/* Instructions of our own architecture, reduced to what they do to control and to the stack. */
#pragma once

#include "elf/file.h"
#include "unwind/rule.h"

enum flow {
	FLOW_NEXT,
	FLOW_CALL,
	FLOW_JUMP,
	FLOW_BRANCH, /* to the target, or on */
	FLOW_RETURN, /* or a tail call of another file's function */
	FLOW_LOST,   /* it traps, goes we know not where, or changes sp by an unknown amount */
};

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

/* Its effects happen in the order of the fields. */
struct stack_effect {
	uint8_t size;
	enum flow flow;
	uint64_t target; /* 0 if it is indirect */
	bool sets_sp_to_fp;
	bool changes_fp;    /* other than by a load */
	bool sets_fp_to_sp; /* told on x86-64 only */
	struct transfer transfer;
	int32_t sp_change;
};

struct disassembler;

struct disassembler *disassembler_new(const struct elf_file *file);
void disassembler_free(struct disassembler *disassembler);
DEFINE_AUTO(disassembler, disassembler_free)

/* FLOW_LOST with a size of 0 if there is no instruction there. */
struct stack_effect stack_effect_at(struct disassembler *disassembler, uint64_t address);
