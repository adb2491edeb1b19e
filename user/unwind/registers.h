/* What unwinding starts from. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * The registers that a callee must preserve, frame pointer first.
 * x86-64: rbp, rbx, r12 to r15. arm64: x29, then x19 to x28.
 */
#ifdef __aarch64__
#define PRESERVED_REGISTERS 11
#else
#define PRESERVED_REGISTERS 6
#endif

/* A thread just after a call has returned: pc is the return address. */
struct registers {
	uint64_t pc;
	uint64_t sp;
	uint64_t preserved[PRESERVED_REGISTERS];
};

/* Part of a stack. Pages that could not be read are zeros. It holds secrets: never save it. */
struct stack_copy {
	uint64_t address; /* of bytes[0]; at or below sp */
	size_t size;
	const uint8_t *bytes;
};
