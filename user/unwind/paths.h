/* Rules for code without CFI, from following its instructions. RULE_NONE if they do not tell. */
#pragma once

#include "elf/file.h"
#include "unwind/rule.h"

/* From a return address on to a return, to see how the frame is taken down. */
struct unwind_rule rule_by_epilogue(const struct elf_file *file, uint64_t pc);
/* The same from an instruction that a signal has interrupted. */
struct unwind_rule rule_by_interrupted_epilogue(const struct elf_file *file, uint64_t address);
/* From the function's symbol to a return address, to see how the frame is built. */
struct unwind_rule rule_by_prologue(struct elf_file *file, uint64_t pc);
