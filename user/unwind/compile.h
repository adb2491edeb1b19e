/* From the state of a frame, as libdw gives it, to a rule. */
#pragma once

#include <elfutils/libdw.h>

#include "unwind/rule.h"

/* RULE_NONE if the state needs more than a rule can say. Expressions may use the address. */
struct unwind_rule rule_compile(Dwarf_Frame *frame, uint64_t address);
