/* The best place for the probe at one function's start. */
#pragma once

#include "engine/bpf/probes/placement_instruction.h"
#include "target/allocator.h"

struct prologue_site {
	struct probe_instruction instruction;
	struct call_shape shape; /* with the arguments where they are at that instruction */
};

/*
 * Chooses the first emulated instruction, if every call passes it exactly once, with the stack
 * pointer and return address as at entry and the arguments still in registers that a probe reads.
 * A free's probe goes past the branch that turns NULL away, if the same holds there.
 * Otherwise it chooses the entry. False if the kernel would refuse that.
 */
bool prologue_choose_site(struct disassembler *disassembler, struct machine_code function,
			  struct call_shape shape, struct prologue_site *site);
