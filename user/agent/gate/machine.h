/* What gate.c shares with each processor's entry.S. */
#pragma once

#include <stdint.h>

#ifdef __x86_64__
#define PRESERVES_REGISTERS __attribute__((no_caller_saved_registers))
/* After the allocator's arguments, what is on the stack when entry.S asks for a decision. */
#define CALL_STATE uint64_t rax, uint64_t stub_return, uint64_t caller
#define FIRST_RESULT rax
#define SECOND_RESULT arguments[2]
#define READ_THREAD_POINTER "mov %%fs:0, %0"

struct gate_frame {
	uint64_t preserved[6];
	uint64_t arguments[6];
	uint64_t r10, r11, rax;
	uint64_t stub_return;
	uint64_t caller;
};
#else
#define PRESERVES_REGISTERS
#define CALL_STATE uint64_t stub_return, uint64_t caller
#define FIRST_RESULT arguments[0]
#define SECOND_RESULT arguments[1]
#define READ_THREAD_POINTER "mrs %0, tpidr_el0"

struct gate_frame {
	uint64_t arguments[9];
	uint64_t stub_return;
	uint64_t caller;
	uint64_t preserved[11];
	uint64_t padding[2];
};
#endif
