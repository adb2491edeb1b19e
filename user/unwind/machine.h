/* What unwinding must know of the architecture. Registers are given by their DWARF numbers. */
#pragma once

#include <stdbool.h>

#include "unwind/registers.h"

#ifdef __aarch64__

#define OWN_MACHINE EM_AARCH64
#define DWARF_SP 31
#define DWARF_PC 32
#define DWARF_RETURN_ADDRESS 30
#define BYTES_PUSHED_BY_CALL 0
#define DWARF_PRESERVED 29, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28
/* A frame record may lie anywhere in its frame, so it does not tell the caller's stack pointer. */
#define FRAME_POINTER_GIVES_SP false

/* Where a register is in the kernel's signal frame: past a siginfo, in a ucontext. */
static inline uint64_t signal_frame_offset(unsigned dwarf_number)
{
	return 128 + 184 + 8 * dwarf_number;
}

/*
 * Takes off a pointer authentication code, whose bits depend on the kernel's address size. The
 * processor knows that size, and one that cannot sign pointers does nothing here.
 */
static inline uint64_t plain_code_address(uint64_t pointer)
{
	register uint64_t link __asm__("x30") = pointer;

	__asm__("hint #7" : "+r"(link)); /* xpaclri */
	return link;
}

#else

#define OWN_MACHINE EM_X86_64
#define DWARF_SP 7
#define DWARF_PC 16
#define DWARF_RETURN_ADDRESS 16
#define BYTES_PUSHED_BY_CALL 8
#define DWARF_PRESERVED 6, 3, 12, 13, 14, 15
#define FRAME_POINTER_GIVES_SP true

/* Where a register is in the kernel's signal frame, which starts with a ucontext. */
static inline uint64_t signal_frame_offset(unsigned dwarf_number)
{
	static const uint8_t order[] = { 13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16 };

	return 40 + 8 * order[dwarf_number];
}

static inline uint64_t plain_code_address(uint64_t pointer)
{
	return pointer;
}

#endif
