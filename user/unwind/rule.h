/* How to get from one instruction's frame to its caller's. Plain data, valid in any process. */
#pragma once

#include "unwind/machine.h"

enum rule_kind {
	RULE_NONE,  /* the caller cannot be found */
	RULE_PLAIN, /* the CFA is an offset from BASE_SP or BASE_FP, and slots count from it */
	RULE_FRAME_POINTER, /* the same, but assumed, for code that has no CFI */
	RULE_GENERAL,	    /* any base, and the flags and masks below */
	RULE_SIGNAL,	    /* the kernel has saved the interrupted registers on the stack */
	RULE_OUTERMOST,	    /* the start of a process or thread */
	RULE_PLANTED,	    /* the start of a coroutine: a return address that no call has pushed */
	RULE_GOROUTINE,	    /* Go's call of C: a plain rule for the goroutine's stack; see
			       goroutine_slot() */
};

/* A register: an index into preserved[], or one of these. */
enum {
	BASE_FP = 0,
	BASE_SP = PRESERVED_REGISTERS,
	BASE_SCRATCH, /* plus a DWARF number; known only in a frame that a signal interrupted */
};

enum rule_flag {
	CFA_IS_STORED = 1,	/* base + cfa_offset is where to read it; then add cfa_addend */
	RETURN_IN_REGISTER = 2, /* return_slot is a register */
	/* The rest are for the table of stacks, and a step ignores them. */
	IS_HIDDEN = 4,	      /* stacks leave this frame out */
	SKIPS_CALLERS = 8,    /* the step may pass over frames */
	FOLLOWS_NO_CALL = 16, /* the return address is the start of the function */
};

/* The CFA (canonical frame address) is the caller's stack pointer. Slots count in words. */
struct unwind_rule {
	uint8_t kind; /* enum rule_kind */
	uint8_t base;
	int16_t return_slot;
	int32_t cfa_offset;
	int16_t slots[PRESERVED_REGISTERS]; /* of saved registers; 0 if not saved */
	uint16_t slots_from_base; /* a bit for each that counts from the base; it may then be 0 */
	uint8_t flags;		  /* enum rule_flag */
	uint8_t cfa_addend;
};

#define NO_RULE ((struct unwind_rule){ .kind = RULE_NONE })
#define FRAME_POINTER_RULE                                 \
	((struct unwind_rule){ .kind = RULE_FRAME_POINTER, \
			       .base = BASE_FP,            \
			       .return_slot = -1,          \
			       .cfa_offset = 16,           \
			       .slots = { -2 } })
