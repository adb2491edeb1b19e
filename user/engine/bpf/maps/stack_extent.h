/* Tells the probes how much of a stack to copy: all that unwinding needs, and little more. */
#pragma once

#include "engine/bpf/maps/slots.h"

/* A first guess for a thread's stack, which saves long blind copies until one has been unwound. */
void stack_extent_expect(const struct programs *programs, const struct slot *slot,
			 uint64_t stack_top);
/* Corrects the extent after a copy that was a guess, or too short. */
void stack_extent_learn(const struct programs *programs, const struct slot *slot,
			const struct stack_record *record, const struct unwound *unwound);
