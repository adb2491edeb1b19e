/* From the state of a frame, as libdw gives it, to a rule. */
#pragma once

#include <elfutils/libdw.h>

#include "unwind/rule.h"

/* RULE_NONE if the state needs more than a rule can say. Expressions may use the address. */
struct unwind_rule rule_compile(Dwarf_Frame *frame, uint64_t address);
/* Whether the row places the return address by the stack pointer, and not by the CFA. */
bool row_counts_from_sp(Dwarf_Frame *frame, uint64_t address);
